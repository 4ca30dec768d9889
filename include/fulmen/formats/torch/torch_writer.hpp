#pragma once

#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/StringUtil.h>
#include <c10/util/strides.h>
#include <caffe2/serialize/inline_container.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/dtypes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/pickle_op.hpp>
#include <fulmen/formats/utf8.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// Spells a `State` as `torch.save` would. LibTorch's pickler writes what Python cannot open when a string is not UTF-8
/// or a dtype has no storage class, and saves the whole of a storage for the sake of a slice.
class Pickler {
 public:
  /// With `takes_meta`, a contiguous tensor on the meta device stands for one that the writer is going to get.
  explicit Pickler(const State& state, bool takes_meta = false) : takes_meta_{takes_meta} {
    put(PickleOp::proto, 2, 1);
    put_state(state, 0);
    put(PickleOp::stop);
    if (bytes_.size() > max_header_bytes || operations_ > max_header_values) {
      file_failure("the state is above the limits of 100 MB and 8 million values outside tensors. Use tensors");
    }
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  /// The tensors whose data the pickle refers to by index: as it lies if it is dense, else in row-major order.
  [[nodiscard]] const std::vector<at::Tensor>& storages() const { return storages_; }

 private:
  void put(PickleOp op, std::uint64_t argument = 0, std::size_t width = 0) {
    ++operations_;
    bytes_ += static_cast<char>(op);
    append_little_endian(bytes_, argument, width);
  }

  /// Python's optimizers look a parameter's state up by an integer, which a `State` holds as its digits.
  void put_key(const std::string& key, bool is_numbered) {
    std::int64_t number = 0;
    std::from_chars(key.data(), key.data() + key.size(), number);
    if (is_numbered && std::to_string(number) == key) {
      put_integer(number);
    } else {
      put_string(key);
    }
  }

  void put_state(const State& state, int depth, bool is_numbered = false) {
    if (depth > max_nesting) file_failure("the state is nested deeper than the limit of 64");
    if (state.is_none()) put(PickleOp::none);
    if (state.is<bool>()) put_bool(state.as<bool>());
    if (state.is<std::int64_t>()) put_integer(state.as<std::int64_t>());
    if (state.is<double>()) put_number(state.as<double>());
    if (state.is<std::string>()) put_string(state.as<std::string>());
    if (state.is<at::Tensor>()) put_tensor(state.as<at::Tensor>());
    if (state.is<State::List>()) {
      put(PickleOp::empty_list);
      put(PickleOp::mark);
      for (const State& element : state.list()) put_state(element, depth + 1);
      put(PickleOp::appends);
    }
    if (state.is<State::Dict>()) {
      put(PickleOp::empty_dict);
      put(PickleOp::mark);
      for (const auto& [key, value] : state.dict()) {
        put_key(key, is_numbered);
        put_state(value, depth + 1, key == "state" && state.contains("param_groups"));
      }
      put(PickleOp::setitems);
    }
  }

  void put_bool(bool value) { put(value ? PickleOp::newtrue : PickleOp::newfalse); }

  void put_integer(std::int64_t value) {
    const bool is_byte = value >= 0 && value < 256;
    put(is_byte ? PickleOp::binint1 : PickleOp::long1, is_byte ? value : 8, 1);
    if (!is_byte) append_little_endian(bytes_, value, 8);
  }

  void put_number(double value) {
    put(PickleOp::binfloat);
    bytes_ += big_endian(std::bit_cast<std::uint64_t>(value));
  }

  void put_text(std::string_view utf8) {
    put(PickleOp::binunicode, utf8.size(), 4);
    bytes_ += utf8;
  }

  /// A Python `str` if it can be one, else `bytes`.
  void put_string(std::string_view string) {
    if (is_utf8(string)) {
      put_text(string);
      return;
    }
    begin_call("_codecs", "encode");
    put_text(latin1_to_utf8(string));
    put_text("latin1");
    end_call();
  }

  void put_sizes(at::IntArrayRef sizes) {
    put(PickleOp::mark);
    for (const std::int64_t size : sizes) put_integer(size);
    put(PickleOp::tuple);
  }

  void put_global(std::string_view module, std::string_view name) {
    put(PickleOp::global);
    bytes_.append(module).append("\n").append(name).append("\n");
  }

  void begin_call(std::string_view module, std::string_view name) {
    put_global(module, name);
    put(PickleOp::mark);
  }

  void end_call() {
    put(PickleOp::tuple);
    put(PickleOp::reduce);
  }

  void put_tensor(const at::Tensor& tensor) {
    if (tensor.is_meta() && takes_meta_) {
      put_dense(tensor);
    } else if (tensor.is_sparse()) {
      put_sparse(tensor.detach());
    } else if (tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta()) {
      put_dense(tensor.detach().resolve_conj().resolve_neg());
    } else {
      file_failure("only strided and sparse COO tensors that hold data can be saved");
    }
  }

  void put_sparse(const at::Tensor& tensor) {
    begin_call("torch._utils", "_rebuild_sparse_tensor");
    begin_call("torch.serialization", "_get_layout");
    put_text("torch.sparse_coo");
    end_call();
    put(PickleOp::mark);
    put_tensor(tensor._indices());
    put_tensor(tensor._values());
    put_sizes(tensor.sizes());
    put_bool(tensor.is_coalesced());
    put(PickleOp::tuple);
    end_call();
  }

  void put_dense(const at::Tensor& tensor) {
    const DtypeNames& dtype = names_of(tensor.scalar_type());
    const bool untyped = dtype.storage.empty();
    begin_call("torch._utils", untyped ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2");
    put(PickleOp::mark);
    put_text("storage");
    put_global(untyped ? "torch.storage" : "torch", untyped ? "UntypedStorage" : dtype.storage);
    put_text(std::to_string(storage_index(tensor)));
    put_text("cpu");
    put_integer(tensor.numel() * (untyped ? tensor.element_size() : 1));
    put(PickleOp::tuple);
    put(PickleOp::binpersid);
    put_integer(0);
    put_sizes(tensor.sizes());
    const auto row_major = c10::contiguous_strides(tensor.sizes());
    put_sizes(tensor.is_non_overlapping_and_dense() ? tensor.strides() : at::IntArrayRef{row_major});
    put_bool(false);
    begin_call("collections", "OrderedDict");
    end_call();
    if (untyped) put_global("torch", dtype.python);
    end_call();
  }

  /// Tensors over exactly the same memory, such as tied weights, are stored once.
  std::size_t storage_index(const at::Tensor& tensor) {
    if (!tensor.is_meta() && tensor.numel() > 0 && tensor.is_non_overlapping_and_dense()) {
      const std::string memory =
          c10::str(tensor.const_data_ptr(), " ", tensor.numel(), tensor.dtype(), tensor.device());
      const auto [known, is_new] = indices_.emplace(memory, storages_.size());
      if (!is_new) return known->second;
    }
    storages_.push_back(tensor);
    return storages_.size() - 1;
  }

  bool takes_meta_;
  std::string bytes_;
  std::uint64_t operations_ = 0;
  std::vector<at::Tensor> storages_;
  std::unordered_map<std::string, std::size_t> indices_;
};

/// Saves `state` as `torch.save` would, to each of the paths, which get their names in this order. Only a tensor with
/// gaps or on a device is copied, one at a time. `fetch` reads the real tensor for one on the meta device.
inline void write_torch_files(const std::vector<std::filesystem::path>& paths, const State& state,
                              const TensorTransform& fetch = {}) {
  const std::filesystem::path* present = &paths.front();
  try {
    const Pickler pickle{state, /*takes_meta=*/fetch != nullptr};
    std::list<AtomicFile> files;
    for (const auto& path : paths) files.emplace_back(*(present = &path));
    caffe2::serialize::PyTorchStreamWriter zip{[&files](const void* data, std::size_t size) {
      for (AtomicFile& file : files) file.write(data, size);
      return size;
    }};
    zip.writeRecord("data.pkl", pickle.bytes().data(), pickle.bytes().size());
    for (std::size_t i = 0; i < pickle.storages().size(); ++i) {
      const at::Tensor& given = pickle.storages()[i];
      const at::Tensor tensor = given.is_meta() ? fetch(given).resolve_conj().resolve_neg().contiguous() : given;
      const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
      const at::Tensor data = dense.as_strided({dense.numel()}, {1}).cpu();
      zip.writeRecord("data/" + std::to_string(i), data.const_data_ptr(), data.nbytes());
    }
    zip.writeEndOfFile();
    for (auto file = files.begin(); const auto& path : paths) {
      present = &path;
      file++->commit();
    }
  } catch (...) {
    rethrow_as_io_error(*present);
  }
}

}  // namespace fulmen::detail
