#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/capture/compare.hpp>
#include <fulmen/capture/recording.hpp>

namespace fulmen::detail::capture {

/// A replay that leaves no mark, run just before each half of an eager step and compared with it.
class Rehearsal {
 public:
  explicit Rehearsal(Recording& recording) : recording_{recording} {}

  void forward(std::span<const at::Tensor> inputs) {
    recording_.program.memory().bind(inputs);
    undone([&] {
      if (!recording_.program.forward()) problem_ = other_answer;
    });
  }

  void compare_outputs(const std::vector<at::Tensor>& eager) {
    if (!problem_ && !std::ranges::equal(recording_.program.outputs(), eager, agree)) {
      problem_ = "a replay returned or logged other values than the step itself";
    }
  }

  void backward(const at::Tensor& seed) {
    if (!problem_) undone([&] { recording_.program.backward(seed); });
  }

  /// How the replay differs from the eager step, if it does.
  std::optional<std::string> verdict(const Step& eager, const std::vector<at::Tensor>& gradients) {
    const Step& recorded = recording_.step;
    if (auto found = difference(recorded.trace, eager.trace)) return found;
    if (recorded.host_values != eager.host_values) return "the step now returns or logs other numbers than it did";
    if (!std::ranges::equal(recorded.leaves, eager.leaves, &at::Tensor::is_same)) {
      return "other parameters now get gradients";
    }
    for (std::size_t i = 0; i < gradients.size() && !problem_; ++i) {
      if (!agree(recording_.program.gradient(i), gradients[i])) return "a replay gave other gradients than the step";
    }
    return problem_;
  }

 private:
  template <class Replay>
  void undone(Replay replay) {
    recording_.snapshot.take();
    try {
      replay();
    } catch (const std::exception& error) {  // if the batch is to blame, the eager step will throw too
      const std::string_view text = error.what();
      problem_ = fmt::format("a replay failed with \"{}\"", text.substr(0, text.find('\n')));
    }
    recording_.snapshot.restore();
  }

  Recording& recording_;
  std::optional<std::string> problem_;
};

}  // namespace fulmen::detail::capture
