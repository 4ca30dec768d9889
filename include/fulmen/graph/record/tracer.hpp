#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/record/draws.hpp>

namespace fulmen::detail::graph {

/// Listens to kernels, and turns what they do to storages into a graph of values. It changes no memory that it is
/// given.
class Tracer {
 public:
  Graph graph;
  Phase phase = Phase::forward;
  std::vector<Draw> draws;           ///< Those of the present call.
  std::vector<std::size_t> written;  ///< The inputs that the present call was the first to write to.

  /// `drawn` holds the step's random tensors so far, and gets the further ones.
  Tracer(TraitsTable& traits, std::vector<at::Tensor>& drawn) : traits_{traits}, drawn_{drawn} {}

  /// The kernels from here on belong to this call of the step's code.
  void begin_call(std::size_t call, bool may_be_uneven = false) {
    note_new_autograd_nodes(call_);
    call_ = call;
    may_be_uneven_ = may_be_uneven;
    draws.clear();
    written.clear();
  }

  /// The same elements under a storage of their own, whatever they are a view of.
  at::Tensor input(const View& layout, const void* data, c10::Device device) {
    at::Tensor own = borrow(layout, data, device);
    blocks_.at(own.storage().unsafeGetStorageImpl()).input = graph.inputs.size();
    graph.inputs.push_back(read(own).value);
    return own;
  }

  /// Makes a tensor of the tracer's own an input.
  std::size_t given(const at::Tensor& tensor) { return add_block(tensor, Value::Role::input).value; }

  /// Describes a tensor as it is now.
  View read(const at::Tensor& tensor) {
    const std::size_t value = settled(tensor).value;
    return graph.values[value].role == Value::Role::uneven ? View{value, tensor.scalar_type()}
                                                           : View::of(tensor, value);
  }

  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    record(op, stack, [&] { op.redispatchBoxed(keys, &stack); });
  }

  /// Records a composite operation as if it were a kernel.
  void run_whole(const c10::OperatorHandle& op, c10::Stack& stack) {
    const c10::impl::ExcludeDispatchKeyGuard not_what_it_calls{kernel_key};
    record(op, stack, [&] { op.callBoxed(stack); });
  }

 private:
  struct Block {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address taken
    std::size_t value;
    std::size_t input = none;
    bool blank = false;  // only allocated so far, so a composite may yet fill it through a pointer
  };

  void record(const c10::OperatorHandle& op, c10::Stack& stack, const auto& execute) {
    const Traits& traits = traits_[op];
    const auto given_arguments = arguments_of(op, stack);
    const c10::Stack arguments(given_arguments.begin(), given_arguments.end());
    const std::size_t below = stack.size() - arguments.size();
    const auto autograd_node = torch::autograd::get_current_node();
    origin_ = autograd_node ? origin_of(autograd_node->sequence_nr()) : call_;
    note_new_autograd_nodes(origin_);
    const bool is_guard = check(op, traits, arguments);
    if (traits.draws) {
      draw(op, stack);
      return;
    }

    const bool only_reshapes = op.hasTag(at::Tag::inplace_view);
    const Traits::Positions targets = only_reshapes ? Traits::Positions{} : targets_of(op, traits, arguments);
    for_each_target(arguments, targets, [&](const at::Tensor& tensor) { prepare_write(tensor, overwrites(op)); });
    execute();
    const auto results = std::span{stack}.subspan(below);
    for_each_tensor_in(results, [&](const at::Tensor& result) { require_plain(op, result); });
    for_each_target(arguments, traits.written, [&](const at::Tensor& tensor) { follow_resize(op, tensor); });

    if (traits.allocates && targets.none()) {
      add_block(results[0].toTensor(), Value::Role::computed).blank = true;
      bytes_of(results[0].toTensor()).zero_();  // so that what stays unwritten is the same each time
    } else if (!traits.asks_shape && !only_reshapes && (targets.any() || is_guard || !are_views(results, arguments))) {
      add_node(op, arguments, targets, results, traits.is_uneven(op, arguments)).is_guard = is_guard;
    }
  }

  /// Refuses what cannot be replayed. True for a question whose answer each replay can verify.
  bool check(const c10::OperatorHandle& op, const Traits& traits, const c10::Stack& arguments) {
    for_each_tensor_in(arguments, [&](const at::Tensor& tensor) { require_plain(op, tensor); });
    if (is_one_of(op, {"equal"})) return true;
    if (is_one_of(op, {"_local_scalar_dense"}) && arguments[0].toTensor().scalar_type() == c10::kBool) return true;
    if (!may_be_uneven_ || traits.answers) require_recordable(op, traits, arguments);
    if (op.schema().returns().empty() && traits.written.none() && !is_one_of(op, {"_assert_tensor_metadata"})) {
      // The step's code may want to catch that.
      refuse("{} may throw, depending on a tensor's values", name_of(op));
    }
    if (traits.draws && (!traits.draws_blindly || phase == Phase::backward)) {
      refuse("{} draws random numbers that depend on a tensor's values", name_of(op));
    }
    if (is_one_of(op, {"as_strided", "as_strided_"}) && !arguments.back().isNone() &&
        block_of(arguments[0].toTensor()).input != none) {
      refuse("aten::as_strided takes an offset, which depends on where its tensor lies");
    }
    return false;
  }

  static void require_plain(const c10::OperatorHandle& op, const at::Tensor& tensor) {
    if (!is_plain(tensor)) refuse("{} works on a sparse, quantized or otherwise special tensor", name_of(op));
  }

  static Traits::Positions targets_of(const c10::OperatorHandle& op, const Traits& traits,
                                      const c10::Stack& arguments) {
    return is_one_of(op, {"native_batch_norm"}) && !arguments[5].toBool() ? Traits::Positions{} : traits.written;
  }

  static bool overwrites(const c10::OperatorHandle& op) {
    return is_one_of(op, {"copy_", "fill_", "zero_"}) || op.schema().arguments().back().is_out();
  }

  static void for_each_target(const c10::Stack& arguments, Traits::Positions targets, const auto& visit) {
    for (std::size_t i = 0; targets.any(); ++i, targets >>= 1) {
      if (targets[0]) for_each_tensor_in(arguments[i], visit);
    }
  }

  static bool are_views(std::span<const c10::IValue> results, const c10::Stack& arguments) {
    bool all = true;
    for_each_tensor_in(results, [&](const at::Tensor& result) {
      bool any = false;
      for_each_tensor_in(arguments, [&](const at::Tensor& argument) { any |= result.is_alias_of(argument); });
      all &= any;
    });
    return all;
  }

  static at::Tensor flat(const at::Tensor& tensor, c10::ScalarType type) {
    const auto count = static_cast<Index>(tensor.storage().nbytes() / c10::elementSize(type));
    return View{0, type, {count}, {1}}.over(tensor.storage());
  }
  static at::Tensor bytes_of(const at::Tensor& tensor) { return flat(tensor, c10::kByte); }

  at::Tensor borrow(const View& layout, const void* data, c10::Device device) {
    at::Tensor own =
        layout.over(borrowed_storage(data, extent_of(layout.sizes, layout.strides) * layout.item_bytes(), device));
    given(own);
    return own;
  }

  Block& add_block(const at::Tensor& tensor, Value::Role role) {
    const c10::Storage& storage = tensor.storage();
    const Index bytes = role == Value::Role::uneven ? 0 : static_cast<Index>(storage.nbytes());
    const std::size_t value = graph.add({.role = role, .bytes = bytes, .device = storage.device(), .origin = origin_});
    return blocks_.insert_or_assign(storage.unsafeGetStorageImpl(), Block{storage.getWeakStorageImpl(), value})
        .first->second;
  }

  /// A storage that no kernel made is one that a composite has filled, as for a number.
  Block& block_of(const at::Tensor& tensor) {
    const auto found = blocks_.find(tensor.storage().unsafeGetStorageImpl());
    if (found != blocks_.end()) return found->second;
    Block& block = add_block(tensor, Value::Role::computed);
    block.blank = true;
    return block;
  }

  Block& settled(const at::Tensor& tensor) {
    Block& block = block_of(tensor);
    if (std::exchange(block.blank, false)) {
      const c10::impl::ExcludeDispatchKeyGuard unheard{kernel_key};
      graph.values[block.value].role = Value::Role::constant;
      graph.values[block.value].contents = flat(tensor, tensor.scalar_type()).clone();
    }
    return block;
  }

  /// An input or a constant is copied before the first write.
  void prepare_write(const at::Tensor& tensor, bool overwritten) {
    Block& block = block_of(tensor);
    const bool covered = tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
    if (overwritten && covered) block.blank = false;
    if (graph.values[settled(tensor).value].role == Value::Role::computed) return;
    if (block.input != none) written.push_back(block.input);
    const at::Tensor copy = copies_.emplace_back(heard([&] { return flat(tensor, tensor.scalar_type()).clone(); }));
    tensor.storage().set_data_ptr_noswap({copy.mutable_data_ptr(), copy.device()});
    block.value = block_of(copy).value;
  }

  void follow_resize(const c10::OperatorHandle& op, const at::Tensor& tensor) {
    const Index before = graph.values[block_of(tensor).value].bytes;
    if (std::cmp_equal(before, tensor.storage().nbytes())) return;
    if (before > 0) refuse("{} enlarges a tensor that is in use", name_of(op));
    add_block(tensor, Value::Role::computed);
  }

  Node& add_node(const c10::OperatorHandle& op, const c10::Stack& arguments, Traits::Positions targets,
                 std::span<const c10::IValue> results, bool uneven) {
    Node node{.phase = phase, .name = short_name(op), .origin = origin_, .invocation = {{op, mode_of_kernel()}}};
    bool reads_uneven = false;
    node.invocation->arguments = describe(arguments, [&](const at::Tensor& tensor) {
      reads_uneven |= graph.values[node.reads.emplace_back(read(tensor)).value].role == Value::Role::uneven;
      return node.reads.size() - 1;
    });
    for_each_target(arguments, targets, [&](const at::Tensor& tensor) {
      Block& block = block_of(tensor);
      const Value& before = graph.values[block.value];
      block.value = graph.add({.bytes = before.bytes, .device = before.device, .previous = block.value});
      node.writes.push_back(read(tensor));
    });
    node.invocation->results = describe(results, [&](const at::Tensor& tensor) {
      if (blocks_.contains(tensor.storage().unsafeGetStorageImpl())) return none;
      add_block(tensor, uneven || (reads_uneven && tensor.dim() > 0) ? Value::Role::uneven : Value::Role::computed);
      node.writes.push_back(read(tensor));
      return node.writes.size() - 1;
    });
    return graph.nodes.emplace_back(std::move(node));
  }

  void draw(const c10::OperatorHandle& op, c10::Stack& stack) {
    const Draw& own = draws.emplace_back(op, stack);
    if (graph.drawn.size() == drawn_.size()) drawn_.push_back(own.run());
    const at::Tensor& drawn = drawn_[graph.drawn.size()];
    const at::Tensor source = borrow(View::of(drawn, none), drawn.const_data_ptr(), drawn.device());
    graph.drawn.push_back(read(source).value);
    heard([&] { deliver_draw(op, stack, source); });
  }

  /// Runs kernels of the tracer's own, from within another's, and records them.
  template <class Kernels>
  static std::invoke_result_t<Kernels> heard(const Kernels& kernels) {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    const c10::impl::ForceDispatchKeyGuard again{keys.included_, keys.excluded_.remove(kernel_key)};
    return kernels();
  }

  // Autograd numbers its nodes as it makes them, which tells whose backward a kernel is part of.
  void note_new_autograd_nodes(std::size_t origin) {
    // Each thread counts for itself, and a device's backward has a thread of its own.
    if (std::this_thread::get_id() == thread_) origins_.resize(at::sequence_number::peek() - first_node_, origin);
  }
  [[nodiscard]] std::size_t origin_of(std::uint64_t node) const {
    return node - first_node_ < origins_.size() ? origins_[node - first_node_] : none;
  }

  TraitsTable& traits_;
  std::vector<at::Tensor>& drawn_;
  std::unordered_map<const c10::StorageImpl*, Block> blocks_;
  std::vector<at::Tensor> copies_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::uint64_t first_node_ = at::sequence_number::peek();
  std::vector<std::size_t> origins_;
  std::size_t call_ = none;
  std::size_t origin_ = none;
  bool may_be_uneven_ = false;
};

}  // namespace fulmen::detail::graph
