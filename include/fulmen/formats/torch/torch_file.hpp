#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sparse_coo_tensor.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/dtypes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/legacy_layout.hpp>
#include <fulmen/formats/torch/other_formats.hpp>
#include <fulmen/formats/torch/unpickler.hpp>
#include <fulmen/formats/torch/zip_reader.hpp>

namespace fulmen::detail {

/// A dense tensor as the pickle describes it.
struct TensorRecord {
  /// Storage, offset, sizes, strides, requires_grad, hooks, the dtype if `names_dtype`, and perhaps flags.
  const PickleNode* arguments;
  bool names_dtype;
  const PickleNode* storage;  ///< "storage", its class, its key, its device, its size.
  std::int64_t offset;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
};

/// A file of `torch.save`, in either of its formats: its pickle, and the tensors that the pickle describes.
class TorchFile {
 public:
  explicit TorchFile(const InputFile& file) : file_{file}, bytes_{read_pickle()}, pickle_{bytes_} {}
  TorchFile(const TorchFile&) = delete;
  TorchFile& operator=(const TorchFile&) = delete;

  [[nodiscard]] const Unpickler& pickle() const { return pickle_; }

  /// Counts a visit to a node against the limits, since a pickle may refer to one value many times, and to itself.
  void spend(const PickleNode& node, int depth) {
    if (depth > max_nesting) file_failure("it is nested deeper than the limit of 64");
    values_ += 1;
    text_bytes_ += node.text.size();
    if (values_ > max_header_values || text_bytes_ > max_header_bytes) {
      file_failure("its pickle expands beyond the limits of 8 million values and 100 MB of text");
    }
  }

  void reset_budget() { values_ = text_bytes_ = 0; }

  TensorRecord describe(const PickleNode& arguments, bool names_dtype) {
    return {.arguments = &arguments,
            .names_dtype = names_dtype,
            .storage = &item(item(arguments, 0), 0),
            .offset = count(item(arguments, 1)),
            .sizes = counts(item(arguments, 2)),
            .strides = counts(item(arguments, 3))};
  }

  /// `name` is for the error.
  [[nodiscard]] at::ScalarType dtype_of(const TensorRecord& record, std::string_view name) const {
    return record.names_dtype ? dtype_named(item(item(*record.arguments, 6), 1).text, &DtypeNames::python, name)
                              : dtype_named(item(item(*record.storage, 1), 1).text, &DtypeNames::storage, name);
  }

  at::Tensor read_dense(const TensorRecord& record, at::ScalarType dtype) {
    const PickleNode& storage = *record.storage;
    at::Tensor elements = read_storage(item(storage, 2)).view(dtype);
    if (storage.items.size() > 5 && item(storage, 5).kind == Kind::list) {  // before 0.4 it could be a part of another
      elements = elements.narrow(0, count(item(item(storage, 5), 1)), count(item(item(storage, 5), 2)));
    }
    if (record.offset > elements.numel() && std::ranges::count(record.sizes, 0) == 0) Unpickler::malformed();
    const std::int64_t offset = elements.storage_offset() + std::min(record.offset, elements.numel());
    // as_strided refuses a view that leaves its storage.
    at::Tensor tensor = elements.as_strided(record.sizes, record.strides, offset).detach();
    if (const std::size_t last = record.names_dtype ? 7 : 6; last < record.arguments->items.size()) {
      const PickleNode& flags = item(*record.arguments, last);
      for (std::size_t i = 0; i < flags.items.size() && i < 4; i += 2) {
        if (item(flags, i).text == "conj") tensor = tensor.conj();
        if (item(flags, i).text == "neg") tensor = tensor._neg_view();
      }
    }
    return tensor;
  }

  /// The parts of a COO tensor are indices, values, sizes and is_coalesced.
  at::Tensor read_sparse(const PickleNode& parts, std::string_view name) {
    const auto part = [&](std::size_t i) {
      const PickleNode& call = item(parts, i);
      const TensorRecord record = describe(item(call, 1), item(item(call, 0), 1).text == "_rebuild_tensor_v3");
      at::Tensor tensor = read_dense(record, dtype_of(record, name));
      if (tensor.numel() > static_cast<std::int64_t>(tensor.storage().nbytes())) Unpickler::malformed();
      return tensor;
    };
    const at::Tensor indices = part(0);
    const at::Tensor values = part(1);
    const auto sizes = counts(item(parts, 2));
    const bool coalesced = parts.items.size() > 3 && item(parts, 3).bits != 0;
    at::_validate_sparse_coo_tensor_args(indices, values, sizes, coalesced);
    return at::sparse_coo_tensor(indices, values, sizes, values.options().layout(at::kSparse), coalesced);
  }

  void forget_storages_except(std::string_view key) {
    std::erase_if(storages_, [&](const auto& storage) { return storage.first != key; });
  }

 private:
  using Kind = PickleNode::Kind;

  std::string read_pickle() {
    if (LegacyLayout::recognizes(file_)) return legacy_.emplace(file_).pickle();
    if (!ZipReader::recognizes(file_)) refuse_other_file(file_);
    refuse_other_archive(zip_.emplace(file_));
    if (zip_->contains("byteorder") && zip_->read_header("byteorder") != "little") file_failure("it is big-endian");
    return zip_->read_header("data.pkl");
  }

  [[nodiscard]] const PickleNode& item(const PickleNode& node, std::size_t i) const { return pickle_.item(node, i); }

  std::int64_t count(const PickleNode& node) {
    spend(node, 0);
    if (node.kind != Kind::integer || node.bits < 0) Unpickler::malformed();
    return node.bits;
  }

  std::vector<std::int64_t> counts(const PickleNode& node) {
    const PickleNode& list = node.kind == Kind::call ? item(item(node, 1), 0) : node;  // a torch.Size is a call
    std::vector<std::int64_t> values(list.items.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = count(item(list, i));
    return values;
  }

  /// The bytes of one storage, which are kept for the other tensors that view it.
  const at::Tensor& read_storage(const PickleNode& key_node) {
    spend(key_node, 0);
    const std::string key{key_node.text};
    if (const auto kept = storages_.find(key); kept != storages_.end()) return kept->second;
    const std::uint64_t size = zip_ ? zip_->size("data/" + key) : legacy_->storage(key).size;
    const at::Tensor bytes = at::empty({static_cast<std::int64_t>(size)}, at::kByte);
    auto* destination = static_cast<char*>(bytes.data_ptr());
    zip_ ? zip_->read("data/" + key, destination) : file_.read(legacy_->storage(key).offset, destination, size);
    return storages_[key] = bytes;
  }

  const InputFile& file_;
  std::optional<ZipReader> zip_;
  std::optional<LegacyLayout> legacy_;
  std::string bytes_;  // after `zip_` and `legacy_`, which `read_pickle` sets
  Unpickler pickle_;
  std::unordered_map<std::string, at::Tensor> storages_;
  std::uint64_t values_ = 0;
  std::uint64_t text_bytes_ = 0;
};

}  // namespace fulmen::detail
