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
#include <fulmen/core/text.hpp>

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

  [[nodiscard]] bool threw() const { return threw_; }

  /// How the replay differs from the eager step, if it does.
  std::optional<std::string> verdict(const Step& eager, const std::vector<at::Tensor>& gradients) {
    if (auto found = difference(recording_.step, eager)) return found;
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
      problem_ = fmt::format("a replay failed with \"{}\"", first_line(error.what()));
      threw_ = true;
    }
    recording_.snapshot.restore();
  }

  Recording& recording_;
  std::optional<std::string> problem_;
  bool threw_ = false;
};

}  // namespace fulmen::detail::capture
