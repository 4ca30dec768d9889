#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/function.h>

#include <fulmen/capture/composites.hpp>
#include <fulmen/capture/interception.hpp>
#include <fulmen/capture/operations.hpp>
#include <fulmen/capture/pointer_watch.hpp>
#include <fulmen/core/errors.hpp>
#include <fulmen/precision/autocast.hpp>

namespace fulmen::detail::capture {

/// Writes down the operations of one step while they run as they always would.
class Recorder {
 public:
  /// What the host's code may have written is copied, up to this size for memory that may well be a parameter's.
  static constexpr std::size_t largest_constant = std::size_t{1} << 20U;

  Trace trace;
  std::optional<std::string> objection;  ///< The first reason why the trace cannot be replayed.

  explicit Recorder(c10::Device device) : trace{.device = device} {}

  void object(std::string reason) {
    if (objection) return;
    const auto node = torch::autograd::get_current_node();  // the user's code does not show what backward calls
    objection = node ? fmt::format("in {}, {}", node->name(), reason) : std::move(reason);
  }

  /// The same memory under a storage of its own, so that it is one block whatever it is a view of.
  at::Tensor input(const at::Tensor& tensor) {
    at::Tensor own =
        at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), [tensor](void*) {}, tensor.options());
    seal(add_block(own, Origin::input));
    rebased_ |= tensor.storage_offset() != 0;
    return own;
  }

  /// Describes a tensor that is about to be read.
  View read(const at::Tensor& tensor) { return View::of(tensor, prepare({tensor})); }

  /// The block of a tensor, if the trace knows its storage.
  [[nodiscard]] std::optional<std::size_t> find(const at::Tensor& tensor) const {
    if (!tensor.has_storage()) return std::nullopt;
    const auto found = known_.find(tensor.storage().unsafeGetStorageImpl());
    return found == known_.end() ? std::nullopt : std::optional{found->second};
  }

  /// The operations from here on belong to the backward pass.
  void turn_backward() {
    instructions_ = &Trace::backward;
    for (std::size_t block = 0; block < trace.blocks.size(); ++block) seal(block);
  }

  /// Ends the forward or the backward pass. Pointers that are taken afterwards are not the step's.
  void end_pass() {
    if (pointers_.unseal_all()) object("the step uses a tensor's memory on the host, through data_ptr or accessor");
  }

  void overhear(std::string_view name, std::string_view overload) {
    if (auto reason = composites_.objection_to(name, overload)) object(*std::move(reason));
  }

  void hear(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    const std::size_t below = stack.size() - op.schema().arguments().size();
    const std::vector<c10::IValue> arguments(stack.begin() + static_cast<std::ptrdiff_t>(below), stack.end());
    if (auto reason = objection_to(op, arguments)) object(*std::move(reason));
    const std::vector<Use> uses = uses_of(op, arguments);
    if (is_one_of(op, {"as_strided"}) && !arguments.back().isNone()) refuse_offset_into_batch(uses.front().tensor);
    const bool writes = !touches_no_values(op) && std::ranges::any_of(uses, &Use::written);
    for (const Use& use : uses) {
      if (use.tensor.has_storage()) pointers_.unseal(use.tensor.storage().unsafeGetStorageImpl());
      if (require_plain(op, use.tensor) && writes) prepare(use);
    }

    op.redispatchBoxed(keys, &stack);

    std::vector<at::Tensor> results;
    for (const c10::IValue& value : std::span{stack}.subspan(below)) {
      for_each_operand(value, [&](const at::Tensor& result) { require_plain(op, results.emplace_back(result)); });
    }
    if (objection) return;
    for (const Use& use : uses) follow_resize(op, use.tensor);
    if (only_allocates(op) && !writes) {
      add_block(results.front(), Origin::blank);
      bytes_of(results.front().storage()).zero_();  // so that what the host leaves unwritten is the same each time
    } else if (!touches_no_values(op) && (writes || !are_views(results, uses))) {
      Instruction& instruction = (trace.*instructions_).emplace_back(describe(op, keys, arguments, uses, results));
      if (is_guard(op)) instruction.answer = stack.back().toBool();
      if (is_guard(op) && instructions_ == &Trace::backward) object(name_of(op) + " steers the backward pass");
    }
    for (const Use& use : uses) seal(use.tensor);
    for (const at::Tensor& result : results) seal(result);
  }

 private:
  struct Use {
    at::Tensor tensor;
    bool written = false;
    bool overwritten = false;
  };

  static std::vector<Use> uses_of(const c10::OperatorHandle& op, const std::vector<c10::IValue>& arguments) {
    std::vector<Use> uses;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& argument = op.schema().arguments()[i];
      for_each_operand(arguments[i], [&](const at::Tensor& tensor) {
        uses.push_back({tensor, tensor.defined() && writes_to(argument), overwrites(op, argument)});
      });
    }
    return uses;
  }

  void refuse_offset_into_batch(const at::Tensor& tensor) {
    const auto index = find(tensor);
    if (!index || trace.blocks[*index].origin != Origin::input) return;
    if (rebased_) {  // the step sees its batch at offset 0, so even this step would be wrong
      misconfigured(
          "[Captured] the step calls as_strided with an offset on a batch that is a view. Use narrow or unfold, or "
          "clone the batch first.");
    }
    object("aten::as_strided gives the batch an offset, which depends on where the batch lies");
  }

  /// Watches a block of the step's own. Until its first use the host may fill a blank one, which makes it a constant.
  void seal(std::size_t index) {
    const Block& block = trace.blocks[index];
    if (block.origin != Origin::outside && !untouched_[index]) pointers_.seal(block.storage);
  }

  void seal(const at::Tensor& tensor) {
    if (const auto index = find(tensor)) seal(*index);
  }

  static bool are_views(const std::vector<at::Tensor>& results, const std::vector<Use>& uses) {
    return !results.empty() && std::ranges::all_of(results, [&](const at::Tensor& result) {
      return result.defined() && std::ranges::any_of(uses, [&](const Use& use) {
               return use.tensor.defined() && result.is_alias_of(use.tensor);
             });
    });
  }

  /// Whether the tensor is defined and the recording goes on.
  bool require_plain(const c10::OperatorHandle& op, const at::Tensor& tensor) {
    if (tensor.defined() && !is_plain(tensor)) {
      object(fmt::format("{} works on a sparse, quantized or otherwise special tensor", name_of(op)));
    }
    return tensor.defined() && !objection;
  }

  std::size_t add_block(const at::Tensor& tensor, Origin origin) {
    const c10::Storage& storage = tensor.storage();
    trace.blocks.push_back({origin, storage.device(), storage.nbytes(), storage.getWeakStorageImpl()});
    untouched_.push_back(origin == Origin::blank || origin == Origin::outside);
    return known_[storage.unsafeGetStorageImpl()] = trace.blocks.size() - 1;
  }

  /// Finds a tensor's block. Before its first use it may hold what the host wrote through a pointer.
  std::size_t prepare(const Use& use) {
    const auto found = find(use.tensor);
    const std::size_t index = found ? *found : add_block(use.tensor, Origin::outside);
    Block& block = trace.blocks[index];
    block.written |= use.written;
    if (!untouched_[index]) return index;
    untouched_[index] = false;
    const bool covered = use.tensor.is_non_overlapping_and_dense() && use.tensor.nbytes() == block.bytes;
    if (block.origin == Origin::blank ? !(use.overwritten && covered) : block.bytes <= largest_constant) {
      block.contents = bytes_of(use.tensor.storage()).clone();
    }
    return index;
  }

  void follow_resize(const c10::OperatorHandle& op, const at::Tensor& tensor) {
    const auto index = find(tensor);
    if (!index || tensor.storage().nbytes() == trace.blocks[*index].bytes) return;
    Block& block = trace.blocks[*index];
    if (block.origin != Origin::blank || block.bytes > 0) {
      object(fmt::format("{} enlarges a tensor that is in use", name_of(op)));
    }
    block.bytes = tensor.storage().nbytes();
    block.contents.reset();
    if (!objection && untouched_[*index]) bytes_of(tensor.storage()).zero_();
  }

  Instruction describe(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       const std::vector<c10::IValue>& arguments, const std::vector<Use>& uses,
                       const std::vector<at::Tensor>& results) {
    Instruction instruction{op, keys, c10::GradMode::is_enabled(), std::nullopt};
    if (at::autocast::is_autocast_enabled(trace.device.type())) {
      instruction.autocast = at::autocast::get_autocast_dtype(trace.device.type());
    }
    for (const c10::IValue& argument : arguments) {
      instruction.arguments.push_back(map_operands(argument, [](const at::Tensor&) { return at::Tensor{}; }));
    }
    for (const Use& use : uses) {
      auto& operand = instruction.operands.emplace_back();
      if (use.tensor.defined()) operand = {View::of(use.tensor, prepare(use)), use.written};
    }
    for (const at::Tensor& tensor : results) {
      auto& result = instruction.results.emplace_back();
      if (tensor.defined() && !find(tensor)) result = View::of(tensor, add_block(tensor, Origin::computed));
    }
    return instruction;
  }

  std::vector<Instruction> Trace::* instructions_ = &Trace::forward;
  std::unordered_map<const c10::StorageImpl*, std::size_t> known_;  // The weak references keep the addresses taken.
  std::vector<bool> untouched_;
  CompositeWatch composites_;
  PointerWatch<> pointers_;
  bool rebased_ = false;
};

}  // namespace fulmen::detail::capture
