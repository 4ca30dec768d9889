#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <fulmen/graph/update.hpp>

// All that the rest of fulmen sees of the engine. docs/engine.md explains its words.

namespace fulmen::detail::graph {

struct EngineOptions {
  bool exact = false;  ///< Whether results must have LibTorch's bits, as under `Captured`.
  std::int64_t max_recordings = 1;
};

/// How a step, or a section of one, was computed. An `idle` one had nothing to compute.
enum class Execution : std::uint8_t { eager, recorded, replayed, idle };

/// Why a step runs eagerly when the engine has no room for another recording.
inline constexpr const char* no_room =
    "it takes more ways through its code, or has more shapes, than max_recordings allows";

class Replayer;

/// Records steps and replays them. A step calls `wants`, `follow`, and then `evaluate`, or `forward` and `backward`.
/// Each *slot*, such as one optimizer's step or one section of a manual step, has its own recordings and failures.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] bool is_exact() const;
  /// The present slot, to which the next two refer.
  [[nodiscard]] std::size_t slot() const;
  /// Why the latest step that the engine tried ran eagerly.
  [[nodiscard]] const std::string& failure() const;
  /// Whether several steps in a row have failed, so that the engine tries less and less often.
  [[nodiscard]] bool is_discouraged() const;
  /// Describes the recordings of all slots.
  [[nodiscard]] std::vector<std::string> explanations() const;

  /// Begins a step. If this says false, just run the step's code, unless the step has further sections.
  bool wants(std::span<const at::Tensor* const> batch, std::size_t slot = 0);
  /// Runs the step's code, and puts its calls off. If the code throws, what it has done so far takes effect.
  auto follow(const auto& code) {
    std::optional<decltype(code())> result;
    listen_during([&] { result.emplace(code()); });
    return *std::move(result);
  }
  /// Computes the step, and makes `results` real. Unless that ran eagerly, they have no history, and `backward` can
  /// follow. `loss` is among them, or null.
  Execution forward(std::span<at::Tensor* const> results, at::Tensor* loss);
  /// The same for a step, or its last section, that backward does not follow.
  Execution evaluate(std::span<at::Tensor* const> results);
  /// Ends a section from within `follow`, as `forward` would. Calls go straight to LibTorch until `resume`.
  Execution pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph);
  /// Begins the next section, and says whether it is followed. If placeholders are left over, it stays at their slot.
  bool resume(std::size_t slot);
  /// Makes the present section eager.
  void give_up(std::string reason);

  /// Whether backward would have to run the user's hooks, so that the gradients must pass through autograd.
  [[nodiscard]] bool parameters_have_hooks() const;
  /// What `backward` is to do to a parameter, for the caller to fill in. Null if it cannot update that parameter.
  [[nodiscard]] Update* update_for(const at::Tensor& parameter);
  /// Adds to the parameters' gradients as autograd would. `seed` is the gradient of the loss. With `checks`, the result
  /// says whether all that was added is known to be finite.
  bool backward(const at::Tensor& seed, bool checks = false);

 private:
  void listen_during(c10::function_ref<void()> code);

  std::unique_ptr<Replayer> replayer_;
};

/// Whether this thread is within a step that an engine follows.
bool calls_are_caught();

/// Whether `register_hook` has given a leaf code for backward to run.
bool has_hooks(const at::Tensor& leaf);

/// Whether `apply_update` can take a parameter and its gradient.
bool can_update(const at::Tensor& parameter, const at::Tensor& gradient);

/// For a gradient that `can_update` accepts.
double sum_of_squares(const at::Tensor& gradient);

/// Carries out an update whose gradient is there already.
void apply_update(Update& update, const at::Tensor& gradient);

/// Whether writing to `target` could change `result`. It says yes within a recorded step, to avoid a read.
bool may_overlap(const at::Tensor& target, const at::Tensor& result);

/// Does `target.copy_(result)` without the dispatcher, which would take a tenth of a small network's call.
void overwrite(const at::Tensor& target, const at::Tensor& result);

}  // namespace fulmen::detail::graph
