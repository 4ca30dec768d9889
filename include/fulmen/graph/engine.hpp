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
  bool exact = false;  ///< It gives LibTorch's bits, and records only batches whose layouts have come before.
  std::int64_t max_recordings = 1;
  std::int64_t initial_checks = 0;
  std::optional<std::int64_t> replays_between_checks{};
};

/// How a step, or a piece of one, was computed. An `idle` one had nothing to compute.
enum class Way : std::uint8_t { eager, recorded, checked, replayed, idle };

/// Why a step runs eagerly when the engine has no room for another recording.
inline constexpr const char* no_room = "its shapes, paths or numbers seldom repeat";

class Replayer;

/// Records steps and replays them. `Replayer` does the work, and describes each call.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] bool is_exact() const;
  [[nodiscard]] std::size_t site() const;
  [[nodiscard]] const std::string& failure() const;
  [[nodiscard]] bool is_discouraged() const;
  [[nodiscard]] std::vector<std::string> explanations() const;

  bool wants(std::span<const at::Tensor* const> batch, std::size_t site = 0);
  auto follow(const auto& code) {
    std::optional<decltype(code())> result;
    listen_during([&] { result.emplace(code()); });
    return *std::move(result);
  }
  Way forward(std::span<at::Tensor* const> results, at::Tensor* loss);
  Way evaluate(std::span<at::Tensor* const> results);
  Way pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph);
  bool resume(std::size_t site);
  void give_up(std::string reason);

  [[nodiscard]] bool parameters_have_hooks() const;
  [[nodiscard]] Update* update_for(const at::Tensor& parameter);
  void backward(const at::Tensor& seed);

 private:
  void listen_during(c10::function_ref<void()> code);

  std::unique_ptr<Replayer> replayer_;
};

/// Whether this thread is within a step that an engine follows.
bool calls_are_caught();

/// Whether `register_hook` has given it code for backward to run.
bool has_hooks(const at::Tensor& leaf);

/// Whether it is one row for the vector kernels, and too short for LibTorch to use its threads on.
bool is_short_row(const at::Tensor& tensor);

/// Updates a parameter that is a short row.
void apply_update(const Update& update, const at::Tensor& gradient);

/// Whether writing to `target` could change `result`. Within a recorded step, asking would have it computed.
bool may_overlap(const at::Tensor& target, const at::Tensor& result);

/// `target.copy_(result)`, which would take a tenth of a small policy's call.
void overwrite(const at::Tensor& target, const at::Tensor& result);

}  // namespace fulmen::detail::graph
