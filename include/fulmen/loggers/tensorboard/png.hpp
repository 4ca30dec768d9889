#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <png.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

/// A PNG file of at least one pixel, from rows of 1 (grey), 3 (RGB) or 4 (RGBA) bytes a pixel.
inline std::string encode_png(std::string_view pixels, std::uint32_t height, std::uint32_t width,
                              std::uint32_t channels) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = width;
  image.height = height;
  image.format = (channels >= 3 ? PNG_FORMAT_FLAG_COLOR : 0) | (channels == 4 ? PNG_FORMAT_FLAG_ALPHA : 0);
  image.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&image, file.data(), &size, 0, pixels.data(), 0, nullptr) == 0)
    misconfigured("[TensorBoardLogger] an image of {} by {} pixels cannot be written: {}.", height, width,
                  static_cast<const char*>(image.message));
  file.resize(size);
  return file;
}

}  // namespace fulmen::detail
