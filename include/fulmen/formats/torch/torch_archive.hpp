#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/torch/legacy_layout.hpp>
#include <fulmen/formats/torch/other_formats.hpp>
#include <fulmen/formats/torch/zip_reader.hpp>

namespace fulmen::detail {

/// The pickle and the storages in a file of `torch.save`, in either of its formats.
class TorchArchive {
 public:
  explicit TorchArchive(const InputFile& file) : file_{file} {
    if (LegacyLayout::recognizes(file)) {
      legacy_.emplace(file);
      return;
    }
    if (!ZipReader::recognizes(file)) refuse_other_file(file);
    refuse_other_archive(zip_.emplace(file));
    if (zip_->contains("byteorder") && zip_->read_header("byteorder") != "little") file_failure("it is big-endian");
  }

  [[nodiscard]] std::string read_pickle() const { return zip_ ? zip_->read_header("data.pkl") : legacy_->pickle(); }

  /// The bytes of one storage.
  [[nodiscard]] at::Tensor read_storage(const std::string& key) const {
    const std::uint64_t size = zip_ ? zip_->size("data/" + key) : legacy_->storage(key).size;
    at::Tensor bytes = at::empty({static_cast<std::int64_t>(size)}, at::kByte);
    auto* destination = static_cast<char*>(bytes.data_ptr());
    zip_ ? zip_->read("data/" + key, destination) : file_.read(legacy_->storage(key).offset, destination, size);
    return bytes;
  }

 private:
  const InputFile& file_;
  std::optional<ZipReader> zip_;
  std::optional<LegacyLayout> legacy_;
};

}  // namespace fulmen::detail
