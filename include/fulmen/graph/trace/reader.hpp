#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <c10/core/CPUAllocator.h>

#include <fulmen/graph/trace/matcher.hpp>

namespace fulmen::detail::graph {

/// Gives the host the values of placeholders. A read ends a segment of the step, and has it computed. What later
/// segments may need is kept, so nothing is computed twice, and the step goes on being followed.
class Reader {
 public:
  /// Runs the program for the segment that this call ends.
  using Compute = std::function<void(Call& read)>;

  Reader(PendingStep& step, Matcher& matcher, Compute compute)
      : step_{step}, matcher_{matcher}, compute_{std::move(compute)} {}

  /// Computes the calls so far, and returns where these placeholders' memory lies.
  std::span<const Kept> read(const std::vector<at::Tensor>& wanted) {
    require_not_strict();
    const c10::IValue argument{wanted};
    Call& call = matcher_.follow(Call::Kind::read, nullptr, nullptr, {&argument, 1}, held());
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    step_.inputs.compare_watched(/*only_recent=*/true);
    compute_(call);
    ++step_.segments;
    if (!step_.samples.empty()) step_.samples.back().has_run = true;
    return std::span{step_.kept}.last(wanted.size());
  }

  /// The arguments, with real tensors in place of placeholders. Those have no history, and last until the step ends.
  c10::Stack with_values(std::span<const c10::IValue> arguments) {
    require_not_strict();
    std::vector<at::Tensor> given;
    std::vector<at::Tensor> wanted;
    const Arguments described = describe(arguments, [&](const at::Tensor& tensor) {
      if (matcher_.placeholder_behind(given.emplace_back(tensor)) != nullptr) wanted.push_back(tensor);
      return given.size() - 1;
    });
    auto next = wanted.empty() ? std::span<const Kept>{}.begin() : read(wanted).begin();
    for (at::Tensor& tensor : given) {
      if (matcher_.placeholder_behind(tensor) == nullptr) continue;
      tensor = View::of(tensor).over(borrowed_storage(next->data, next->bytes, tensor.device()));
      ++next;
    }
    c10::Stack stack;
    push(described, stack, [&](std::size_t i) { return given[i]; });
    return stack;
  }

  /// Gives a placeholder memory, for code that wants a pointer. The memory is a copy, so that a write can be detected.
  void expose(Placeholder& placeholder) {
    require_not_strict();
    if (placeholder.input() != none || !placeholder.is_cpu())
      refuse("the step takes a pointer to a view of a parameter or the batch, or to a tensor on a device");
    if (step_.exposure_of(placeholder) == nullptr) {
      const Kept& kept = read({step_.tensors[placeholder.handle()]}).front();
      const c10::Storage storage{c10::Storage::use_byte_size_t{}, kept.bytes, c10::GetCPUAllocator(),
                                 /*resizable=*/true};
      std::copy_n(kept.data, kept.bytes, static_cast<std::byte*>(storage.mutable_data()));
      step_.exposures.push_back({placeholder.memory(), storage, kept.data});
    }
    placeholder.expose(step_.exposure_of(placeholder)->storage);
  }

 private:
  void require_not_strict() const {
    if (step_.state == RecorderState::strict) refuse("it needs a value that it has computed");
  }

  /// The placeholders that the step's code may still use. One that it has let go never comes back.
  std::span<const std::size_t> held() {
    if (step_.segments == 0) {
      held_.clear();
      looked_at_ = 0;
    }
    for (; looked_at_ < step_.tensors.size(); ++looked_at_) held_.push_back(looked_at_);
    std::erase_if(held_, [&](std::size_t handle) {
      const Placeholder* const placeholder = step_.placeholders[handle];
      return placeholder == nullptr || (step_.tensors[handle].use_count() == 1 && !placeholder->has_edges() &&
                                        !placeholder->has_custom_history());
    });
    return held_;
  }

  PendingStep& step_;
  Matcher& matcher_;
  Compute compute_;
  std::vector<std::size_t> held_;
  std::size_t looked_at_ = 0;
};

}  // namespace fulmen::detail::graph
