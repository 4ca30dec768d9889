#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <ATen/ops/from_blob.h>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/base/os/mapped_file.hpp>
#include <fulmen/formats/failure.hpp>
#include <fulmen/formats/numpy/npy.hpp>
#include <fulmen/formats/numpy/npy_data.hpp>
#include <fulmen/formats/numpy/npy_header.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

at::Tensor map_npy_data(const NpyHeader& header, const InputFile& file) {
  if (header.is_swapped || (header.fortran_order && header.shape.size() > 1) ||
      header.bytes % c10::elementSize(header.type) != 0) {
    file_failure(
        "only an aligned array in C order and this machine's byte order can be mapped. Leave out .mapped, or save it "
        "anew with write_npy");
  }
  auto mapping = std::make_shared<MappedFile>(file);
  return at::from_blob(mapping->data() + header.bytes, header.shape, [mapping](void*) {}, header.type);
}

}  // namespace

}  // namespace fulmen::detail

namespace fulmen {

at::Tensor read_npy(const std::filesystem::path& path, const ReadNpyOptions& options) try {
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

void write_npy(const std::filesystem::path& path, const at::Tensor& tensor) try {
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
