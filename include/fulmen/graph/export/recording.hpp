#pragma once

// Follows a function that is to be exported. Nothing is computed, and nothing outside the function changes.

#include <cstddef>
#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/export/function.hpp>
#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/trace/lstm.hpp>
#include <fulmen/graph/trace/step.hpp>

namespace fulmen::detail::graph {

/// What takes the place of tensors and operations in all recordings of one export. Those run on the CPU wherever the
/// model is, since a device has kernels of its own that no file knows.
class StandIns {
 public:
  /// Composite operations that take sizes as plain integers. Their own calls are followed, like the user's.
  std::unordered_set<c10::OperatorHandle> opened;

  /// For a real tensor that is on a device, or that `make_contiguous` was given. Otherwise the tensor itself.
  at::Tensor operator[](const at::Tensor& tensor) {
    if (!tensor.is_cpu() && is_plain(tensor)) make_contiguous(tensor);
    const auto found = copies_.find(tensor.unsafeGetTensorImpl());
    return found == copies_.end() ? tensor : found->second.second;
  }

  void make_contiguous(const at::Tensor& tensor) {
    if ((tensor.is_cpu() && tensor.is_contiguous()) || copies_.contains(tensor.unsafeGetTensorImpl())) return;
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    at::Tensor copy = tensor.detach().cpu().contiguous().set_requires_grad(tensor.requires_grad());
    copies_.try_emplace(tensor.unsafeGetTensorImpl(), tensor, std::move(copy));
  }

 private:
  std::unordered_map<const c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> copies_;  // each with its original
};

struct RecordingOptions {
  Recurrence recurrence = Recurrence::unrolled;
  bool trains = false;  ///< The function gives a loss, and may draw random numbers,
  Tensors buffers{};    ///< and write to these.
};

class Recorder;

/// A recorder for exports. The shapes that it has seen vary in one run are symbols in the next.
class Recording {
 public:
  Recording(StandIns& stand_ins, RecordingOptions options);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Records one call of the function, whose inputs become the step's first. Given a `known` path, it refuses any
  /// other.
  void run(const Forward& forward, const Tensors& inputs, const Path* known = nullptr);

  // These are of the latest run.
  [[nodiscard]] Graph graph();
  [[nodiscard]] const PendingStep& step() const;
  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] std::span<const std::size_t> outputs() const { return ending_.outputs; }
  /// The buffers whose new contents are the last outputs.
  [[nodiscard]] const Tensors& written() const { return written_; }
  [[nodiscard]] Symbols& symbols();

  /// An input of the step that is no argument of the function. It must be finite.
  [[nodiscard]] const Input& weight(std::size_t index) const;

 private:
  void end() noexcept;
  void require_pure() const;
  /// From its first write on, a copy takes a buffer's place.
  void copy_written_buffers(const CaughtCall& caught);
  at::Tensor stand_in_for(const at::Tensor& tensor);
  /// Redirects a call to stand-ins on the CPU, or into an opened composite. False if the call stays as it is.
  bool rewrite(const CaughtCall& caught);

  StandIns& stand_ins_;
  RecordingOptions options_;
  Tensors inputs_;
  Tensors written_, buffer_copies_;
  std::unique_ptr<Recorder> recorder_;  // behind a pointer, so that the exports do not compile the engine again
  Ending ending_;
};

/// Tensors that share nothing with the examples, or with each other.
inline Tensors inputs_like(Tensors examples) {
  for (at::Tensor& example : examples) example = example.detach().cpu().clone(at::MemoryFormat::Contiguous);
  return examples;
}

}  // namespace fulmen::detail::graph
