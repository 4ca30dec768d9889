#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <fulmen/base/named.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/base/os/mapped_file.hpp>
#include <fulmen/io/failure.hpp>
#include <fulmen/io/npy_header.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

/// How `read_npy` reads.
struct ReadNpyOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool mapped = false;  ///< Reads rows only when they are used. The file must not be cut short meanwhile.
};

namespace detail {

/// The array that follows a header, contiguous and in this machine's byte order.
at::Tensor read_npy_data(const NpyHeader& header, const auto& read) {
  std::vector<std::int64_t> shape = header.shape;
  if (header.fortran_order) std::ranges::reverse(shape);
  at::Tensor array = at::empty(shape, header.type);
  char* const begin = static_cast<char*>(array.mutable_data_ptr());
  char* const end = begin + array.nbytes();
  read(begin, array.nbytes());
  if (header.type == at::kBool) std::transform(begin, end, begin, [](char byte) { return byte != 0; });
  const std::size_t word = array.itemsize() / (array.is_complex() ? 2 : 1);
  for (char* place = begin; header.is_swapped && place != end; place += word) std::reverse(place, place + word);
  if (!header.fortran_order) return array;
  std::iota(shape.rbegin(), shape.rend(), 0);
  return array.permute(shape).contiguous();
}

inline at::Tensor map_npy_data(const NpyHeader& header, const InputFile& file) {
  if (header.is_swapped || (header.fortran_order && header.shape.size() > 1) ||
      header.bytes % c10::elementSize(header.type) != 0) {
    file_failure(
        "only an aligned array in C order and this machine's byte order can be mapped. Leave out .mapped, or save it "
        "anew with write_npy");
  }
  auto mapping = std::make_shared<MappedFile>(file);
  return at::from_blob(mapping->data() + header.bytes, header.shape, [mapping](void*) {}, header.type);
}

}  // namespace detail

/// The array in a file of `np.save`, with its dtype and shape. Throws `IoError`.
[[nodiscard]] inline at::Tensor read_npy(const std::filesystem::path& path, const ReadNpyOptions& options = {}) try {
  const detail::InputFile file{path};
  std::uint64_t position = 0;
  const auto read = [&](char* destination, std::uint64_t count) {
    file.read(std::exchange(position, position + count), destination, count);
  };
  const detail::NpyHeader header = detail::read_npy_header(file.size(), read);
  return options.mapped ? detail::map_npy_data(header, file) : detail::read_npy_data(header, read);
} catch (...) {
  detail::rethrow_as_io_error(path);
}

/// Writes a file for `np.load`. An earlier one is replaced only once the new one is whole.
inline void write_npy(const std::filesystem::path& path, const at::Tensor& tensor) try {
  if (!tensor.defined()) detail::file_failure("the tensor to write is undefined");
  const at::Tensor plain = detail::plain_on_host(tensor);
  const std::string header = detail::npy_header_text(plain.scalar_type(), plain.sizes().vec());
  detail::replace_file(path, [&](detail::AtomicFile& file) {
    file.write(header);
    file.write(plain.const_data_ptr(), plain.nbytes());
  });
} catch (...) {
  detail::rethrow_as_io_error(path);
}

}  // namespace fulmen
