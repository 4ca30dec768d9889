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

// All that the rest of fulmen sees of the engine.

namespace fulmen::detail::graph {

struct EngineOptions {
  bool exact = false;  ///< It gives LibTorch's bits.
  std::int64_t max_recordings = 1;
};

/// How a step, or a section of one, was computed. An `idle` one had nothing to compute.
enum class Execution : std::uint8_t { eager, recorded, replayed, idle };

/// Why a step runs eagerly when the engine has no room for another recording.
inline constexpr const char* no_room =
    "it takes more ways through its code, or has more shapes, than max_recordings allows";

class Replayer;

/// Records steps and replays them. `Replayer` does the work, and describes each call.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] bool is_exact() const;
  [[nodiscard]] std::size_t slot() const;
  [[nodiscard]] const std::string& failure() const;
  [[nodiscard]] bool is_discouraged() const;
  [[nodiscard]] std::vector<std::string> explanations() const;

  bool wants(std::span<const at::Tensor* const> batch, std::size_t slot = 0);
  auto follow(const auto& code) {
    std::optional<decltype(code())> result;
    listen_during([&] { result.emplace(code()); });
    return *std::move(result);
  }
  Execution forward(std::span<at::Tensor* const> results, at::Tensor* loss);
  Execution evaluate(std::span<at::Tensor* const> results);
  Execution pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph);
  bool resume(std::size_t slot);
  void give_up(std::string reason);

  [[nodiscard]] bool parameters_have_hooks() const;
  [[nodiscard]] Update* update_for(const at::Tensor& parameter);
  bool backward(const at::Tensor& seed, bool checks = false);

 private:
  void listen_during(c10::function_ref<void()> code);

  std::unique_ptr<Replayer> replayer_;
};

/// Whether this thread is within a step that an engine follows.
bool calls_are_caught();

/// Whether `register_hook` has given it code for backward to run.
bool has_hooks(const at::Tensor& leaf);

/// Whether `apply_update` can take a parameter and its gradient.
bool can_update(const at::Tensor& parameter, const at::Tensor& gradient);

/// For a gradient that it can take.
double sum_of_squares(const at::Tensor& gradient);

/// Carries out an update whose gradient is there already.
void apply_update(Update& update, const at::Tensor& gradient);

/// Whether writing to `target` could change `result`. Within a recorded step, asking would have it computed.
bool may_overlap(const at::Tensor& target, const at::Tensor& result);

/// `target.copy_(result)`, which would take a tenth of a small policy's call.
void overwrite(const at::Tensor& target, const at::Tensor& result);

}  // namespace fulmen::detail::graph
