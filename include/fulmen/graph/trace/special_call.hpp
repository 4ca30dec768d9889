#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include <ATen/ExpandUtils.h>
#include <ATen/ops/nonzero.h>

#include <fulmen/graph/trace/at_once.hpp>
#include <fulmen/graph/trace/reader.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail::graph {

/// Turns the masks among `indices` into integers, as LibTorch does. That takes a read, through `value_of`. The indexing
/// is then an ordinary call, whose indices have a size that varies.
inline c10::IValue without_masks(const at::Tensor& indexed, c10::ArrayRef<c10::IValue> indices,
                                 c10::function_ref<at::Tensor(const at::Tensor&)> value_of) {
  c10::List<std::optional<at::Tensor>> plain;
  for (const c10::IValue& given : indices) {
    const at::Tensor index = given.isTensor() ? given.toTensor() : at::Tensor{};
    if (!index.defined() || !Traits::is_mask(index)) {
      plain.push_back(index.defined() ? std::optional{index} : std::nullopt);
      continue;
    }
    const auto first = static_cast<Index>(plain.size());
    if (index.scalar_type() != c10::kBool || index.dim() == 0 || first + index.dim() > indexed.dim() ||
        index.sizes() != indexed.sizes().slice(plain.size(), index.sizes().size())) {
      refuse("the step indexes by a mask of bytes, or of another shape than its tensor's");
    }
    const at::Tensor mask = value_of(index);
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    const at::Tensor places = at::nonzero(mask);
    for (Index d = 0; d < index.dim(); ++d) plain.push_back(places.select(1, d));
  }
  return plain;
}

/// The indices that stand for the real mask of `masked_select`, which may be broadcast.
inline c10::IValue places_selected(const at::Tensor& indexed, const at::Tensor& mask) {
  const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
  const c10::IValue whole = mask.expand(indexed.sizes());
  return without_masks(indexed, whole, [](const at::Tensor& real) { return real; });
}

/// A call that cannot simply be put off: it writes to a tensor, needs a value, indexes, or consults a global switch.
class SpecialCall {
 public:
  /// What is left to do after `follow`. It has effects outside the step, so it comes when nothing can be refused.
  enum class Rest : std::uint8_t { nothing, run_with_values, write_statistics };

  SpecialCall(const CaughtCall& caught, const Traits& traits, PendingStep& step, Matcher& matcher, Reader& reader)
      : caught_{caught}, traits_{traits}, step_{step}, matcher_{matcher}, reader_{reader} {}

  /// Puts the call off, answers it from a read, or refuses it.
  Rest follow() {
    const auto arguments = caught_.arguments;
    if (traits_.has(consults_switches)) matcher_.require_same_switches();
    bool needs_gradient = false;
    for_each_tensor_in(arguments, [&](const at::Tensor& tensor) {
      needs_gradient |= c10::GradMode::is_enabled() && tensor.requires_grad();
    });
    const bool may_read = step_.state == RecorderState::following && traits_.is_trusted && !traits_.has(swaps_memory) &&
                          !traits_.uses_pointers;

    if (may_read && follow_masked()) return Rest::nothing;
    if (may_read && traits_.written.none() && (traits_.answers || traits_.is_data_dependent(arguments))) {
      answer(needs_gradient);
      return Rest::nothing;
    }
    // An export foresees the answer that LibTorch's attention gets.
    if (!step_.is_export || traits_.name != "equal") require_recordable(caught_.op, traits_, arguments);
    if (traits_.written.none() && caught_.op.schema().returns().empty())
      refuse("the step calls {}", name_of(caught_.op));

    bool writes_real = false;
    bool writes_placeholder = false;
    for_each_tensor_at(traits_.written_by(arguments), arguments, [&](const at::Tensor& tensor) {
      const Placeholder* const placeholder = matcher_.placeholder_behind(tensor);
      (placeholder != nullptr ? writes_placeholder : writes_real) = true;
      if (placeholder != nullptr) require_writable(*placeholder);
    });
    if (!writes_real) {
      matcher_.put_off(caught_, caught_.op, traits_, arguments);
      return Rest::nothing;
    }
    if (step_.is_export) refuse_buffer_change(caught_.op);
    if (traits_.statistics.any()) return follow_norm();
    if (writes_placeholder || needs_gradient)
      refuse("{} writes what needs a gradient to a tensor that the step has not computed", name_of(caught_.op));
    values_ = reader_.with_values(arguments);
    prepare_writes(caught_, traits_, step_);
    return Rest::run_with_values;
  }

  /// Writes computed values to a real tensor.
  void run_with_values() {
    call_unheard(caught_.op, values_);
    caught_.answer_with(values_);
  }

  /// Has a norm's new statistics computed.
  void read_statistics() {
    c10::Stack real = reader_.with_values(values_);
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    for (std::size_t i = 0; i < values_.size(); i += 2) step_.inputs.prepare_write(values_[i].toTensor());
    values_ = std::move(real);
  }

  /// Copies them into the norm's buffers. LibTorch's own kernel does not count this as a write.
  void write_statistics() const {
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    for (std::size_t i = 0; i < values_.size(); i += 2)
      overwrite_uncounted(values_[i].toTensor(), values_[i + 1].toTensor());
  }

 private:
  /// Runs the call on the values of its placeholders. It changes nothing, and its results must need no history.
  void answer(bool needs_gradient) {
    c10::Stack stack = reader_.with_values(caught_.arguments);
    call_unheard(caught_.op, stack);
    for_each_tensor_in(stack, [&](const at::Tensor& result) {
      if (needs_gradient && is_inexact(result))
        refuse("the shape of what {} returns depends on the data", name_of(caught_.op));
    });
    caught_.answer_with(stack);
  }

  /// Follows indexing by a mask as indexing by integers. False for any other call.
  bool follow_masked() {
    const bool selects = traits_.name == "masked_select" && traits_.written.none();
    if (!selects && !(traits_.is_index && Traits::has_mask(caught_.arguments[1]))) return false;
    const at::Tensor& indexed = caught_.arguments[0].toTensor();
    if (selects &&
        (indexed.dim() == 0 || !at::is_expandable_to(caught_.arguments[1].toTensor().sizes(), indexed.sizes())))
      return false;
    // Putting one number needs no count of the places, and a real tensor is written to at once.
    if (traits_.name.starts_with("index_put") &&
        (caught_.arguments[2].toTensor().dim() == 0 || matcher_.placeholder_behind(indexed) == nullptr))
      return false;
    if (traits_.written.any()) {
      const Placeholder* const placeholder = matcher_.placeholder_behind(indexed);
      if (placeholder == nullptr) refuse("{} writes what a mask selects to an out argument", name_of(caught_.op));
      require_writable(*placeholder);
    }
    c10::Stack arguments(caught_.arguments.begin(), caught_.arguments.end());
    const auto value_of = [&](const at::Tensor& mask) {
      return reader_.with_values(std::array{c10::IValue{mask}})[0].toTensor();
    };
    arguments[1] = selects ? places_selected(indexed, value_of(arguments[1].toTensor()))
                           : without_masks(indexed, caught_.arguments[1].toListRef(), value_of);
    static const c10::OperatorHandle index = c10::Dispatcher::singleton().findSchemaOrThrow("aten::index", "Tensor");
    matcher_.put_off(caught_, selects ? index : caught_.op, selects ? matcher_.learner.traits[index] : traits_,
                     arguments);
    return true;
  }

  /// Gives a norm copies of its running statistics to update, so that it can be put off.
  Rest follow_norm() {
    static const c10::OperatorHandle clone = c10::Dispatcher::singleton().findSchemaOrThrow("aten::clone", "");
    c10::Stack arguments(caught_.arguments.begin(), caught_.arguments.end());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!traits_.statistics[i] || !arguments[i].isTensor() || !arguments[i].toTensor().defined() ||
          matcher_.placeholder_behind(arguments[i].toTensor()) != nullptr)
        continue;
      values_.push_back(arguments[i]);
      matcher_.hand_out(matcher_.follow(Call::Kind::operation, &clone, &matcher_.traits_of(clone),
                                        std::array{arguments[i], c10::IValue{}}),
                        values_);
      arguments[i] = values_.back();
    }
    matcher_.put_off(caught_, caught_.op, traits_, arguments);
    return Rest::write_statistics;
  }

  static void overwrite_uncounted(const at::Tensor& target, const at::Tensor& source) {
    if (target.is_cpu() && target.is_contiguous() && source.is_contiguous() && target.numel() > 0) {
      std::memcpy(target.mutable_data_ptr(), source.const_data_ptr(), target.nbytes());
    } else {
      target.variable_data().copy_(source);
    }
  }

  /// A write also changes every placeholder that shares the memory.
  void require_writable(const Placeholder& written) const {
    if (step_.exposure_of(written) != nullptr) refuse("the step writes to a tensor to which it has taken a pointer");
    if (written.memory() < step_.first_of_backward) refuse("it changes a tensor of forward");
    for (const Placeholder* each : std::span{step_.placeholders}.subspan(written.memory())) {
      if (each != nullptr && each->memory() == written.memory())
        Matcher::require_unmarked(*each, /*may_have_edges=*/false);
    }
  }

  const CaughtCall& caught_;
  const Traits& traits_;
  PendingStep& step_;
  Matcher& matcher_;
  Reader& reader_;
  c10::Stack values_;  // for the rest: the real arguments, or each of a norm's statistics and its copy
};

}  // namespace fulmen::detail::graph
