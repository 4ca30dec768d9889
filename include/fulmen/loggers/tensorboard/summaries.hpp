#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <fmt/ranges.h>
#include <png.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/loggers/tensorboard/event_writer.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/state_text.hpp>

// Each `*_summary` gives a `Summary.Value` of TensorBoard's summary.proto, whose field numbers these are.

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

inline Proto scalar_summary(std::string_view name, double value) {
  return Proto{}.text(1, name).float32(2, static_cast<float>(value));
}

/// `[N, C, H, W]` images side by side in a `[C, H, W]` one that is as square as can be.
inline at::Tensor image_grid(const at::Tensor& images) {
  std::int64_t across = 1;
  while (across * across < images.size(0)) ++across;
  const std::int64_t down = (images.size(0) + across - 1) / across;
  const at::Tensor tiles = images.new_zeros({down * across, images.size(1), images.size(2), images.size(3)});
  tiles.narrow(0, 0, images.size(0)).copy_(images);
  return tiles.unflatten(0, {down, across}).permute({2, 0, 3, 1, 4}).flatten(3, 4).flatten(1, 2);
}

inline Proto image_summary(std::string_view name, const at::Tensor& image) {
  const std::int64_t channels = image.dim() >= 3 ? image.size(-3) : 1;
  if (image.dim() < 2 || image.dim() > 4 || image.numel() == 0 || channels == 2 || channels > 4 ||
      (!image.is_floating_point() && image.scalar_type() != at::kByte)) {
    misconfigured(
        "[TensorBoardLogger] image '{}' must be floating or uint8, and [H, W], [C, H, W] or [N, C, H, W] with "
        "1, 3 or 4 channels; got {} {}.",
        name, c10::toString(image.scalar_type()), image.sizes().vec());
  }
  at::Tensor pixels = image.detach().cpu();
  if (pixels.is_floating_point())
    pixels = pixels.to(at::kFloat).nan_to_num().clamp(0, 1).mul(255).round().to(at::kByte);
  pixels = image_grid(pixels.reshape({-1, channels, image.size(-2), image.size(-1)})).permute({1, 2, 0}).contiguous();
  const std::string png = encode_png({static_cast<const char*>(pixels.const_data_ptr()), pixels.nbytes()},
                                     static_cast<std::uint32_t>(pixels.size(0)),
                                     static_cast<std::uint32_t>(pixels.size(1)), static_cast<std::uint32_t>(channels));
  return Proto{}.text(1, name).message(
      4, Proto{}.integer(1, pixels.size(0)).integer(2, pixels.size(1)).integer(3, channels).bytes(4, png));
}

/// Equal bins over the finite values.
inline Proto histogram_summary(std::string_view name, const at::Tensor& tensor) {
  if (tensor.is_complex()) misconfigured("[TensorBoardLogger] histogram '{}' needs real values. Pass abs().", name);
  const at::Tensor all = tensor.detach().to_dense().cpu().to(at::kDouble);
  const at::Tensor values = all.masked_select(all.isfinite());
  const auto low = values.numel() > 0 ? values.min().item<double>() : 0.0;
  const auto high = values.numel() > 0 ? values.max().item<double>() : 0.0;
  const std::int64_t bins = low < high ? 64 : 1;
  const at::Tensor counts = values.histc(bins, low, high);
  Proto histogram;
  histogram.float64(1, low).float64(2, high).float64(3, static_cast<double>(values.numel()));
  histogram.float64(4, values.sum().item<double>()).float64(5, values.square().sum().item<double>());
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    histogram.float64(6, std::lerp(low, high, static_cast<double>(bin + 1) / static_cast<double>(bins)));
    histogram.float64(7, counts[bin].item<double>());
  }
  return Proto{}.text(1, name).message(5, histogram);
}

/// The `google.protobuf.Value` of one hyperparameter.
inline Proto hparam_value(const State& value) {
  if (value.is<bool>()) return Proto{}.integer(4, value.as<bool>() ? 1 : 0);
  if (value.is<double>() || value.is<std::int64_t>()) return Proto{}.float64(2, value.as<double>());
  return Proto{}.text(3, value.is<std::string>() ? value.as<std::string>() : yaml_value(value));
}

/// The start of a session, from which the HParams page learns a run's hyperparameters.
inline Proto hparams_summary(const State& hparams) {
  Proto session;
  for (const auto& [name, value] : flattened(hparams))
    session.message(1, Proto{}.text(1, name).message(2, hparam_value(value)));
  const Proto plugin = Proto{}.text(1, "hparams").message(2, Proto{}.message(3, session));
  return Proto{}.text(1, "_hparams_/session_start_info").message(9, Proto{}.message(1, plugin));
}

}  // namespace fulmen::detail
