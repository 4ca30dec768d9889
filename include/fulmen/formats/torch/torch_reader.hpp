#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/torch/torch_file.hpp>
#include <fulmen/formats/torch/unpickler.hpp>
#include <fulmen/formats/utf8.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Turns a file of `torch.save` into a `State`, reading only the tensors asked for. Unknown objects become nothing.
class TorchReader {
 public:
  explicit TorchReader(const InputFile& file) : file_{file} {}

  /// Keys of dictionaries and indices of lists, from the outside in.
  using Path = std::vector<std::string>;

  /// A tensor that was passed over.
  struct Unread {
    Path path;
    std::string_view kind;
  };

  static constexpr std::string_view numpy_array = "a NumPy array";

  /// The value at `path`, or nothing.
  State read(const Path& path = {}) {
    file_.reset_budget();
    unread_.clear();
    path_.clear();
    wanted_ = path;
    State found = convert(file_.pickle().root(), 0);
    for (const std::string& key : path) {
      if (found.is<State::List>())
        found = found.list().empty() ? State{} : State(found.list().front());
      else
        found = found.contains(key) ? State(found.at(key)) : State{};
    }
    return found;
  }

  /// Everything, but with no tensor's data: a stand-in has one element, or two if the real tensor has more.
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

  /// Reads the tensor for a stand-in of `read_lazily`. Views of one storage share it, until `forget_storages`.
  at::Tensor fetch(const at::Tensor& tensor) {
    file_.reset_budget();
    return file_.read_dense(deferred_.at(tensor.unsafeGetTensorImpl()).record, tensor.scalar_type());
  }

  /// Lets go of the storages that have been read, apart from the one that `tensor` needs.
  void forget_storages(const at::Tensor& tensor = {}) {
    const auto next = deferred_.find(tensor.unsafeGetTensorImpl());
    file_.forget_storages_except(next != deferred_.end() ? item(*next->second.record.storage, 2).text : "");
  }

  /// The tensors in the last `read` that fulmen has no form for.
  [[nodiscard]] const std::vector<Unread>& unread() const { return unread_; }

 private:
  using Kind = PickleNode::Kind;

  struct Deferred {
    at::Tensor stand_in;  ///< Kept so that its address is not used again.
    TensorRecord record;
  };

  [[nodiscard]] const PickleNode& item(const PickleNode& node, std::size_t i) const {
    return file_.pickle().item(node, i);
  }

  State convert(const PickleNode& node, int depth) {
    file_.spend(node, depth);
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
      file_.spend(callee, depth);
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
    file_.spend(node, 0);
    if (!is_utf8(node.text)) Unpickler::malformed();
    return utf8_to_latin1(node.text);
  }

  [[nodiscard]] std::string_view present_name() const { return path_.empty() ? std::string_view{} : path_.back(); }

  at::Tensor dense_tensor(const PickleNode& arguments, bool names_dtype) {
    TensorRecord record = file_.describe(arguments, names_dtype);
    if (outlines_)
      return stand_in(std::ranges::any_of(record.sizes, [](std::int64_t size) { return size > 1; }) ? 2 : 1);
    const at::ScalarType dtype = file_.dtype_of(record, present_name());
    if (!defers_) return file_.read_dense(record, dtype);
    at::Tensor empty = at::empty(record.sizes, at::TensorOptions{dtype}.device(at::kMeta));
    deferred_.emplace(empty.unsafeGetTensorImpl(), Deferred{empty, std::move(record)});
    return empty;
  }

  /// The arguments are the layout and its parts.
  State sparse_tensor(const PickleNode& arguments) {
    const bool is_coo = item(item(item(arguments, 0), 1), 0).text == "torch.sparse_coo";
    if (outlines_ || !is_coo) return pass_over("sparse in a compressed layout, such as CSR");
    return file_.read_sparse(item(arguments, 1), present_name());
  }

  TorchFile file_;
  Path wanted_;
  Path path_;  // of the value being converted
  std::vector<Unread> unread_;
  std::array<at::Tensor, 3> stand_ins_;
  std::unordered_map<const void*, Deferred> deferred_;
  bool outlines_ = false;
  bool defers_ = false;
};

}  // namespace fulmen::detail
