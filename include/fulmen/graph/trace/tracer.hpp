#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/graph/trace/autograd.hpp>
#include <fulmen/graph/trace/buffers.hpp>
#include <fulmen/graph/trace/draws.hpp>
#include <fulmen/graph/trace/extent.hpp>
#include <fulmen/graph/trace/result_sizes.hpp>

namespace fulmen::detail::graph {

/// Listens to kernels, and turns what they do to storages into a graph of values. It changes no memory that it is
/// given, and leaves each generator where the step's code has left it.
class Tracer {
 public:
  Buffers buffers;
  Phase phase = Phase::forward;
  // Of the present call.
  std::vector<Draw> draws;
  std::optional<at::Generator> generator;  ///< Set if its draws depend on values.

  /// `drawn` holds the step's random tensors so far, and gets the further ones.
  Tracer(TraitsTable& traits, std::vector<at::Tensor>& drawn) : traits_{traits}, drawn_{drawn} {}

  /// The kernels from here on belong to this call of the step's code.
  void begin_call(std::size_t call, bool allows_data_dependence = false) {
    note_new_autograd_nodes(call_);
    call_ = call;
    allows_data_dependence_ = allows_data_dependence;
    draws.clear();
    generator.reset();
  }

  /// For as long as the result lives, the code above the kernels sees symbols.
  [[nodiscard]] auto showing_symbols(bool shows = true) const { return ScopedValue{*shows_symbols_, shows}; }

  /// Makes a tensor over memory from outside. It has a storage of its own, whatever the original is a view of.
  at::Tensor borrow(Value::Role role, std::size_t index, const View& layout, const void* data, c10::Device device) {
    at::Tensor own = tensor_over(layout, borrowed_storage(data, layout.end().value(), device));
    buffers.add(own, {.role = role, .bytes = layout.end(), .index = index});
    return own;
  }

  /// The view of the graph's value that a tensor shows now.
  View read(const at::Tensor& tensor) {
    const std::size_t value = buffers.value_of(filled(tensor), phase);
    return graph().values[value].is_data_dependent ? View{value, tensor.scalar_type()}
                                                   : SymbolicTensor::layout_of(tensor, value);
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
  using Buffer = Buffers::Buffer;

  Graph& graph() { return buffers.graph; }

  // NOLINTBEGIN(misc-no-recursion): the tracer records kernels of its own
  /// Runs a kernel through `execute`, and adds a node unless the kernel only allocates, views or asks for a shape.
  void record(const c10::OperatorHandle& op, c10::Stack& stack, c10::function_ref<void()> execute) {
    const ScopedValue plain_sizes{*shows_symbols_, false};
    const Traits& traits = traits_[op];
    const std::size_t below = stack.size() - op.schema().arguments().size();
    const auto autograd_node = torch::autograd::get_current_node();
    origin_ = autograd_node && !is_within_function() ? origin_of(autograd_node->sequence_nr()) : call_;
    note_new_autograd_nodes(origin_);

    std::vector<at::Tensor> given;
    Node node = node_for(op, std::span{stack}.subspan(below), given);
    const auto arguments = std::span{stack}.subspan(below);
    node.is_assertion = check(op, traits, arguments);
    const bool is_data_dependent = traits.is_data_dependent(arguments);
    const c10::Device device = given.empty() ? c10::Device{c10::kCPU} : given.front().device();
    if (traits.draws && phase == Phase::backward) refuse("{} draws random numbers in backward", name_of(op));
    if (traits.draws_by_shape) return draw(node, traits, stack, device);  // NOLINT(*-void-value)

    std::vector<at::Tensor> targets;
    if (!traits.views_in_place)
      for_each_tensor_at(traits.written_by(arguments), arguments,
                         [&](const at::Tensor& each) { targets.push_back(each); });
    for (const at::Tensor& target : targets) prepare_write(target, overwrites(op, traits));
    std::optional<GeneratorState> before;
    if (const auto own = traits.draws ? generator_of(node, device) : std::nullopt) before.emplace(*(generator = own));
    node.draws = before.has_value();
    {
      const auto put_back = c10::make_scope_exit([&] { before ? before->restore() : void(); });
      execute();
    }
    const auto results = std::span{stack}.subspan(below);
    for_each_tensor_in(results, [&](const at::Tensor& result) { require_strided(op, result); });
    if (has_symbols(node)) give_sizes(node, traits, given, results, shows_symbols_);
    if (traits.reshapes) follow_resize(op, traits.views_in_place ? std::span{given}.first(1) : std::span{targets});

    if (traits.has(allocates) && targets.empty()) {
      const at::Tensor& result = results[0].toTensor();
      add_buffer(result).is_blank = true;
      View{0, c10::kByte, {static_cast<Index>(result.storage().nbytes())}, {1}}
          .over(result.storage())
          .zero_();  // so that what stays unwritten is the same each time
    } else if (!traits.has(asks_shape) && !traits.views_in_place &&
               (!targets.empty() || node.is_assertion || !are_views(results, given))) {
      add_node(std::move(node), given, targets, results, is_data_dependent);
    }
  }

  /// A kernel's node, with layouts for its tensors but no values yet. Symbols among the arguments become plain
  /// integers.
  Node node_for(const c10::OperatorHandle& op, std::span<c10::IValue> arguments, std::vector<at::Tensor>& given) const {
    Node node{.phase = phase, .name = short_name(op), .origin = origin_, .invocation = {{op, state_of_kernel()}}};
    node.invocation->arguments = describe(arguments, [&](const at::Tensor& tensor) {
      require_strided(op, tensor);
      node.reads.push_back(SymbolicTensor::layout_of(given.emplace_back(tensor)));
      return given.size() - 1;
    });
    for (std::size_t i = 0; i < arguments.size(); ++i) take_sizes(arguments[i], node.invocation->arguments[i]);
    return node;
  }

  /// Refuses what cannot be replayed. True for a question whose answer each replay can verify.
  bool check(const c10::OperatorHandle& op, const Traits& traits, std::span<const c10::IValue> arguments) {
    if (traits.name == "equal") return true;
    if (traits.name == "_local_scalar_dense" && arguments[0].toTensor().scalar_type() == c10::kBool) return true;
    if (!allows_data_dependence_ || traits.answers) require_recordable(op, traits, arguments);
    if (op.schema().returns().empty() && traits.written.none() && traits.name != "_assert_tensor_metadata") {
      // The step's code may want to catch that.
      refuse("{} may throw, depending on a tensor's values", name_of(op));
    }
    if (plain_name(op) == "as_strided" && !arguments.back().isNone() &&
        is_input(buffers.of(arguments[0].toTensor(), origin_)))
      refuse("aten::as_strided takes an offset, which depends on where its tensor lies");
    return false;
  }

  static bool is_input(const Buffer& buffer) {
    return buffer.source.role == Value::Role::input || buffer.source.role == Value::Role::live_input;
  }

  static void require_strided(const c10::OperatorHandle& op, const at::Tensor& tensor) {
    if (!is_strided(tensor)) refuse("{} works on a sparse, quantized or otherwise special tensor", name_of(op));
  }

  static bool overwrites(const c10::OperatorHandle& op, const Traits& traits) {
    return traits.name == "copy_" || traits.name == "fill_" || traits.name == "zero_" ||
           op.schema().arguments().back().is_out();
  }

  static bool are_views(std::span<const c10::IValue> results, std::span<const at::Tensor> given) {
    bool all = true;
    for_each_tensor_in(results, [&](const at::Tensor& result) {
      all &= std::ranges::any_of(given, [&](const at::Tensor& each) { return result.is_alias_of(each); });
    });
    return all;
  }

  [[nodiscard]] at::Tensor tensor_over(const View& layout, c10::Storage storage) const {
    return SymbolicTensor::make(layout.over(std::move(storage)), layout, shows_symbols_);
  }

  /// All of a tensor's storage, as a row of its type.
  [[nodiscard]] at::Tensor flat(const at::Tensor& tensor, const Buffer& buffer) const {
    return tensor_over({none, tensor.scalar_type(), {buffer.source.bytes / tensor.element_size()}, {1}},
                       tensor.storage());
  }

  Buffer& add_buffer(const at::Tensor& tensor, bool is_data_dependent = false) {
    const View layout = SymbolicTensor::layout_of(tensor);
    const Size bytes = layout.is_constant() ? Size{static_cast<Index>(tensor.storage().nbytes())} : layout.end();
    return buffers.add(
        tensor, {.bytes = is_data_dependent ? 0 : bytes, .is_data_dependent = is_data_dependent, .origin = origin_});
  }

  /// A tensor's buffer, for reading. What is read before any kernel has written it is a constant.
  Buffer& filled(const at::Tensor& tensor) {
    Buffer& buffer = buffers.of(tensor, origin_);
    if (!std::exchange(buffer.is_blank, false)) return buffer;
    const ScopedValue plain_sizes{*shows_symbols_, false};
    const c10::impl::ExcludeDispatchKeyGuard unheard{kernel_key};
    const Index count = static_cast<Index>(tensor.storage().nbytes()) / tensor.element_size();
    const at::Tensor contents = View{none, tensor.scalar_type(), {count}, {1}}.over(tensor.storage()).clone();
    if (!buffer.source.bytes.is_constant() && !contents.any().item<bool>()) {
      buffer.is_blank = true;
      heard([&] { flat(tensor, buffer).zero_(); });
    } else {
      buffer.source.role = Value::Role::constant;
      buffer.source.bytes = buffer.source.bytes.pinned();
      buffer.source.contents = contents;
    }
    return buffer;
  }

  /// Only a value that this segment has computed may be written to. Any other is copied first.
  void prepare_write(const at::Tensor& tensor, bool is_overwritten) {
    Buffer& buffer = buffers.of(tensor, origin_);
    if (is_input(buffer))
      refuse("the step writes to a parameter, a buffer or the batch, through a view that it has computed");
    const View layout = SymbolicTensor::layout_of(tensor);
    if (buffer.is_blank && is_overwritten && layout.is_dense() &&
        layout.numel() * layout.item_bytes() == buffer.source.bytes) {
      buffer.is_blank = false;
      buffer.source.is_uninitialized = true;
    }
    if (graph().values[buffers.value_of(filled(tensor), phase)].role == Value::Role::computed) return;
    const at::Tensor copy = heard([&] { return flat(tensor, buffer).clone(); });
    buffers.hold(buffer, read(copy).value);
    tensor.storage().set_data_ptr_noswap(copy.storage().set_data_ptr({nullptr, copy.device()}));
  }

  void follow_resize(const c10::OperatorHandle& op, std::span<const at::Tensor> tensors) {
    for (const at::Tensor& tensor : tensors) {
      const Index before = buffers.of(tensor, origin_).source.bytes.value();
      if (std::cmp_less_equal(tensor.storage().nbytes(), before)) continue;
      if (before > 0) refuse("{} enlarges a tensor that is in use", name_of(op));
      add_buffer(tensor).source.is_uninitialized = true;
    }
  }

  void add_node(Node node, std::span<const at::Tensor> given, std::span<const at::Tensor> targets,
                std::span<const c10::IValue> results, bool is_data_dependent) {
    bool reads_data_dependent = false;
    for (std::size_t i = 0; i < given.size(); ++i) {
      node.reads[i] = read(given[i]);
      reads_data_dependent |= graph().values[node.reads[i].value].is_data_dependent;
    }
    for (const at::Tensor& target : targets) {
      Buffer& buffer = buffers.of(target, origin_);
      buffers.hold(
          buffer,
          graph().add({.bytes = buffer.source.bytes, .device = buffer.source.device, .previous = buffer.value}));
      node.writes.push_back(read(target));
    }
    node.invocation->results = describe(results, [&](const at::Tensor& tensor) {
      if (buffers.knows(tensor)) return none;
      add_buffer(tensor, is_data_dependent || (reads_data_dependent && tensor.dim() > 0));
      node.writes.push_back(read(tensor));
      return node.writes.size() - 1;
    });
    graph().nodes.push_back(std::move(node));
  }

  void draw(const Node& node, const Traits& traits, c10::Stack& stack, c10::Device device) {
    Draw& own = draws.emplace_back(node, device);
    if (draws_so_far_ == drawn_.size()) drawn_.push_back(own.run());
    const at::Tensor& drawn = drawn_[draws_so_far_];
    std::array<c10::IValue, 1> shaped{drawn};
    if (has_symbols(node)) give_sizes(node, traits, {}, shaped, shows_symbols_);
    const View layout = SymbolicTensor::layout_of(shaped[0].toTensor());
    const at::Tensor source =
        borrow(Value::Role::drawn, draws_so_far_++, layout, drawn.const_data_ptr(), drawn.device());
    heard([&] { deliver_draw(node.invocation->op, stack, source); });
  }
  // NOLINTEND(misc-no-recursion)

  /// Runs kernels of the tracer's own, from within another's, and records them.
  template <class Kernels>
  static std::invoke_result_t<Kernels> heard(const Kernels& kernels) {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    const c10::impl::ForceDispatchKeyGuard again{keys.included_.add(kernel_key), keys.excluded_.remove(kernel_key)};
    return kernels();
  }

  /// A custom function's backward is calls of the step's code.
  [[nodiscard]] bool is_within_function() const { return phase == Phase::backward && call_ != none; }

  // Autograd numbers its nodes as it makes them, which tells whose backward a kernel is part of.
  void note_new_autograd_nodes(std::size_t origin) {
    origins_.resize(at::sequence_number::peek() - first_node_, origin);
  }
  [[nodiscard]] std::size_t origin_of(std::uint64_t node) const {
    return node - first_node_ < origins_.size() ? origins_[node - first_node_] : none;
  }

  TraitsTable& traits_;
  std::vector<at::Tensor>& drawn_;
  std::size_t draws_so_far_ = 0;
  std::shared_ptr<bool> shows_symbols_ = std::make_shared<bool>(false);
  std::uint64_t first_node_ = at::sequence_number::peek();
  std::vector<std::size_t> origins_;
  std::size_t call_ = none;
  std::size_t origin_ = none;
  bool allows_data_dependence_ = false;
};

}  // namespace fulmen::detail::graph
