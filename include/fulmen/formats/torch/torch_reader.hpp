#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sparse_coo_tensor.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/dtypes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/torch_archive.hpp>
#include <fulmen/formats/torch/unpickler.hpp>
#include <fulmen/formats/utf8.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Turns a file of `torch.save` into a `State`, reading only the tensors asked for. Unknown objects become nothing.
class TorchReader {
 public:
  explicit TorchReader(const InputFile& file) : archive_{file}, bytes_{archive_.read_pickle()}, pickle_{bytes_} {}
  TorchReader(const TorchReader&) = delete;
  TorchReader& operator=(const TorchReader&) = delete;
  ~TorchReader() = default;

  /// Keys of dictionaries and indices of lists, from the outside in.
  using Path = std::vector<std::string>;

  /// A tensor that was passed over.
  struct Unread {
    Path path;
    std::string_view kind;
  };

  static constexpr std::string_view numpy_array = "a NumPy array";

  /// What is at that place, or nothing.
  State read(const Path& path = {}) {
    values_ = text_bytes_ = 0;
    unread_.clear();
    path_.clear();
    wanted_ = path;
    State found = convert(pickle_.root(), 0);
    for (const std::string& key : path) {
      if (found.is<State::List>())
        found = found.list().empty() ? State{} : State(found.list().front());
      else
        found = found.contains(key) ? State(found.at(key)) : State{};
    }
    return found;
  }

  /// Everything, but with no tensor's data: each is a stand-in of at most two elements, as many as it has up to that.
  State outline() {
    const ScopedValue outlining{outlines_, true};
    return read();
  }

  /// Like `read`, but each dense tensor is an empty one of its shape and type on the meta device, for `fetch` to read.
  State read_lazily(const Path& path = {}) {
    const ScopedValue deferring{defers_, true};
    return read(path);
  }

  [[nodiscard]] bool has_deferred(const at::Tensor& tensor) const {
    return deferred_.contains(tensor.unsafeGetTensorImpl());
  }

  /// The tensor that one from `read_lazily` stands for. Those of one storage share it, until `forget_storages`.
  at::Tensor fetch(const at::Tensor& tensor) {
    const Deferred& deferred = deferred_.at(tensor.unsafeGetTensorImpl());
    values_ = text_bytes_ = 0;
    return dense_tensor(*deferred.arguments, deferred.names_dtype);
  }

  /// Lets go of the storages that have been read, apart from the one that `tensor` needs.
  void forget_storages(const at::Tensor& tensor = {}) {
    const auto next = deferred_.find(tensor.unsafeGetTensorImpl());
    const auto key = next != deferred_.end() ? item(item(item(*next->second.arguments, 0), 0), 2).text : "";
    std::erase_if(storages_, [&](const auto& storage) { return storage.first != key; });
  }

  /// The tensors in the last `read` that fulmen has no form for.
  [[nodiscard]] const std::vector<Unread>& unread() const { return unread_; }

 private:
  using Kind = PickleNode::Kind;

  struct Deferred {
    at::Tensor stand_in;
    const PickleNode* arguments;
    bool names_dtype;
  };

  [[nodiscard]] const PickleNode& item(const PickleNode& node, std::size_t i) const { return pickle_.item(node, i); }

  /// A pickle may refer to one value many times, and to itself.
  void spend(const PickleNode& node, int depth) {
    if (depth > max_nesting) file_failure("it is nested deeper than the limit of 64");
    values_ += 1;
    text_bytes_ += node.text.size();
    if (values_ > max_header_values || text_bytes_ > max_header_bytes) {
      file_failure("its pickle expands beyond the limits of 8 million values and 100 MB of text");
    }
  }

  State convert(const PickleNode& node, int depth) {
    spend(node, depth);
    if (node.kind == Kind::boolean) return node.bits != 0;
    if (node.kind == Kind::integer) return node.bits;
    if (node.kind == Kind::number) return std::bit_cast<double>(node.bits);
    if (node.kind == Kind::text) return node.text;
    if (node.kind == Kind::dict) return convert_dict(node, depth);
    if (node.kind == Kind::call) return convert_call(item(node, 0), item(node, 1), depth);
    if (node.kind != Kind::list) return {};
    State::List list;
    for (std::size_t i = 0; i < node.items.size(); ++i) {
      if (std::string key = std::to_string(i); is_wanted(key)) list.push_back(descend(key, item(node, i), depth));
    }
    return list;
  }

  [[nodiscard]] bool is_wanted(const std::string& key) const {
    return path_.size() >= wanted_.size() || wanted_[path_.size()] == key;
  }

  State descend(const std::string& key, const PickleNode& node, int depth) {
    path_.push_back(key);
    State value = convert(node, depth + 1);
    path_.pop_back();
    return value;
  }

  void add_entry(State::Dict& dict, const PickleNode& name, const PickleNode& value, int depth) {
    State key = convert(name, depth + 1);
    if (key.is<std::int64_t>()) key = std::to_string(key.as<std::int64_t>());
    if (!key.is<std::string>() || !is_wanted(key.as<std::string>())) return;
    dict.emplace_back(key.as<std::string>(), descend(key.as<std::string>(), value, depth));
  }

  State convert_dict(const PickleNode& node, int depth) {
    State::Dict dict;
    for (std::size_t i = 0; i < node.items.size(); i += 2) add_entry(dict, item(node, i), item(node, i + 1), depth);
    return dict;
  }

  /// Python 2 gave an `OrderedDict` its entries as a list of pairs.
  State convert_pairs(const PickleNode& arguments, int depth) {
    State::Dict dict;
    for (std::size_t i = 0; !arguments.items.empty() && i < item(arguments, 0).items.size(); ++i) {
      const PickleNode& pair = item(item(arguments, 0), i);
      add_entry(dict, item(pair, 0), item(pair, 1), depth);
    }
    return dict;
  }

  State pass_over(std::string_view kind) {
    if (outlines_) return stand_in(2);
    if (std::ranges::count(unread_, kind, &Unread::kind) < 16) unread_.push_back({path_, kind});
    return {};
  }

  const at::Tensor& stand_in(std::int64_t elements) {
    at::Tensor& tensor = stand_ins_.at(static_cast<std::size_t>(elements));
    if (!tensor.defined()) tensor = at::empty({elements}, at::kByte);
    return tensor;
  }

  State convert_call(const PickleNode& callee, const PickleNode& arguments, int depth) {
    if (callee.kind != Kind::global) return {};
    const std::string_view module = item(callee, 0).text;
    const std::string_view name = item(callee, 1).text;
    const auto is = [&](std::string_view in, std::string_view what) { return module == in && name == what; };
    if (is("torch._utils", "_rebuild_tensor_v2") || is("torch._utils", "_rebuild_tensor"))
      return dense_tensor(arguments, false);
    if (is("torch._utils", "_rebuild_tensor_v3")) return dense_tensor(arguments, true);
    if (is("torch._utils", "_rebuild_sparse_tensor")) return sparse_tensor(arguments);
    if (is("collections", "OrderedDict")) return convert_pairs(arguments, depth);
    if (is("_codecs", "encode")) return from_latin1(item(arguments, 0));
    if (is("torch._tensor", "_rebuild_from_type_v2")) {  // a tensor with attributes, or of a subclass
      spend(callee, depth);
      return convert_call(item(arguments, 0), item(arguments, 2), depth + 1);
    }
    const bool wraps_value = is("torch._utils", "_rebuild_parameter") || is("torch", "Size") ||
                             is("torch._utils", "_rebuild_parameter_with_state") || is("__builtin__", "set") ||
                             is("torch.nn.parameter", "Parameter") || module == "torch.jit._pickle";
    if (wraps_value) return convert(item(arguments, 0), depth + 1);
    if (is("torch._utils", "_rebuild_qtensor")) return pass_over("quantized");
    if (is("torch._utils", "_rebuild_nested_tensor")) return pass_over("nested");
    if (is("torch._utils", "_rebuild_meta_tensor_no_storage")) return pass_over("on the meta device");
    if (module.starts_with("numpy") && name == "_reconstruct") return outlines_ ? State{} : pass_over(numpy_array);
    return module.starts_with("torch._") && name.starts_with("_rebuild") ? pass_over("of a special kind") : State{};
  }

  /// Protocol 2 spells each byte as the character of that number.
  std::string from_latin1(const PickleNode& node) {
    spend(node, 0);
    if (!is_utf8(node.text)) Unpickler::malformed();
    return utf8_to_latin1(node.text);
  }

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

  /// The arguments are storage, offset, sizes, strides, requires_grad, hooks, the dtype if named, and perhaps flags.
  at::Tensor dense_tensor(const PickleNode& arguments, bool names_dtype) {
    const PickleNode& storage = item(item(arguments, 0), 0);  // "storage", its class, its key, its device, its size
    const std::int64_t offset = count(item(arguments, 1));
    const auto sizes = counts(item(arguments, 2));
    const auto strides = counts(item(arguments, 3));
    if (outlines_) return stand_in(std::ranges::any_of(sizes, [](std::int64_t size) { return size > 1; }) ? 2 : 1);
    const std::string_view name = path_.empty() ? std::string_view{} : path_.back();
    const auto dtype = names_dtype ? dtype_named(item(item(arguments, 6), 1).text, &DtypeNames::python, name)
                                   : dtype_named(item(item(storage, 1), 1).text, &DtypeNames::storage, name);
    if (defers_) {
      const at::Tensor empty = at::empty(sizes, at::TensorOptions{dtype}.device(at::kMeta));
      return deferred_.emplace(empty.unsafeGetTensorImpl(), Deferred{empty, &arguments, names_dtype})
          .first->second.stand_in;
    }
    at::Tensor elements = read_storage(item(storage, 2)).view(dtype);
    if (storage.items.size() > 5 && item(storage, 5).kind == Kind::list) {  // before 0.4 it could be a part of another
      elements = elements.narrow(0, count(item(item(storage, 5), 1)), count(item(item(storage, 5), 2)));
    }
    if (offset > elements.numel() && std::ranges::count(sizes, 0) == 0) Unpickler::malformed();
    // as_strided refuses a view that leaves its storage.
    at::Tensor tensor =
        elements.as_strided(sizes, strides, elements.storage_offset() + std::min(offset, elements.numel())).detach();
    if (const std::size_t last = names_dtype ? 7 : 6; last < arguments.items.size()) {
      const PickleNode& flags = item(arguments, last);
      for (std::size_t i = 0; i < flags.items.size() && i < 4; i += 2) {
        if (item(flags, i).text == "conj") tensor = tensor.conj();
        if (item(flags, i).text == "neg") tensor = tensor._neg_view();
      }
    }
    return tensor;
  }

  /// The arguments are the layout and (indices, values, sizes, is_coalesced).
  State sparse_tensor(const PickleNode& arguments) {
    const bool is_coo = item(item(item(arguments, 0), 1), 0).text == "torch.sparse_coo";
    if (outlines_ || !is_coo) return pass_over("sparse in a compressed layout, such as CSR");
    const ScopedValue at_once{defers_, false};
    const PickleNode& parts = item(arguments, 1);
    const auto part = [&](std::size_t i) {
      const PickleNode& call = item(parts, i);
      at::Tensor tensor = dense_tensor(item(call, 1), item(item(call, 0), 1).text == "_rebuild_tensor_v3");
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

  const at::Tensor& read_storage(const PickleNode& key) {
    spend(key, 0);
    at::Tensor& storage = storages_[std::string{key.text}];
    if (!storage.defined()) storage = archive_.read_storage(std::string{key.text});
    return storage;
  }

  TorchArchive archive_;
  std::string bytes_;
  Unpickler pickle_;
  std::unordered_map<std::string, at::Tensor> storages_;
  Path wanted_;
  Path path_;  // of the value being converted
  std::vector<Unread> unread_;
  std::array<at::Tensor, 3> stand_ins_;
  std::unordered_map<const void*, Deferred> deferred_;
  bool outlines_ = false;
  bool defers_ = false;
  std::uint64_t values_ = 0;
  std::uint64_t text_bytes_ = 0;
};

}  // namespace fulmen::detail
