#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/data/replay_ring.hpp>
#include <fulmen/tensor/batch_structure.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen {

/// Options of `ReplayBuffer`.
struct ReplayBufferOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count capacity = 100'000;             ///< In rows. Beyond it, each new row replaces the oldest.
  std::optional<std::uint64_t> seed{};  ///< For `sample`. By default it is drawn from the global generator.
};

/// Keeps the newest rows of the batches that it is given, on the host, and samples from them. Any thread may use it,
/// and copies share one buffer. Given to `with`, it is in every checkpoint.
template <class Batch>
class ReplayBuffer {
 public:
  explicit ReplayBuffer(const ReplayBufferOptions& options = {})
      : capacity_{options.capacity}, shared_{std::make_shared<Shared>(options)} {
    detail::OptionChecks{"ReplayBuffer"}.at_least("capacity", options.capacity, 1);
  }

  /// Copies a batch's rows in. Its time does not depend on how many there are already.
  void push(const Batch& batch) {
    const Batch plain = on_host(batch);
    const std::scoped_lock lock{shared_->mutex};
    shared_->ring.push(plain);
  }

  /// So many rows, each drawn uniformly from all.
  [[nodiscard]] Batch sample(Count rows) {
    detail::OptionChecks{"ReplayBuffer"}.at_least("rows", rows, 1);
    std::vector<std::int64_t> chosen(static_cast<std::size_t>(std::int64_t{rows}));
    const std::scoped_lock lock{shared_->mutex};
    const auto size = static_cast<std::uint64_t>(shared_->ring.size());
    if (size == 0) detail::misconfigured("[ReplayBuffer] it is empty. Push a batch before you sample.");
    for (std::int64_t& row : chosen)
      row = static_cast<std::int64_t>(detail::mix_seed(shared_->seed, shared_->draws++) % size);
    return shared_->ring.take(std::move(chosen));
  }

  /// The rows that it holds.
  [[nodiscard]] std::int64_t size() const {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->ring.size();
  }

  /// Forgets all rows.
  void clear() {
    const std::scoped_lock lock{shared_->mutex};
    shared_->ring = detail::ReplayRing<Batch>{capacity_};
  }

  /// A copy of the rows, oldest first, and the state of its generator.
  [[nodiscard]] State state_dict() const {
    const std::scoped_lock lock{shared_->mutex};
    std::vector<std::int64_t> all(static_cast<std::size_t>(shared_->ring.size()));
    std::iota(all.begin(), all.end(), 0);
    return {{"seed", shared_->seed},
            {"draws", shared_->draws},
            {"rows", all.empty() ? State{} : detail::save_batch<true>(shared_->ring.take(std::move(all)))}};
  }

  /// Restores that. The capacity may differ, if the rows fit.
  void load_state_dict(const State& state) {
    detail::ReplayRing<Batch> ring{capacity_};
    if (!state.at("rows").is_none()) {
      Batch rows{};
      detail::load_batch(rows, state.at("rows"));
      if (const std::int64_t count = detail::rows_to_keep(rows); count > capacity_) {
        throw StateError{
            fmt::format("its ReplayBuffer has {} rows, but the capacity is {}. Raise it", count, capacity_)};
      }
      ring.push(on_host(rows));
    }
    const auto seed = state.at("seed").as<std::uint64_t>();
    const auto draws = state.at("draws").as<std::uint64_t>();
    const std::scoped_lock lock{shared_->mutex};
    shared_->ring = std::move(ring);
    shared_->seed = seed;
    shared_->draws = draws;
  }

 private:
  struct Shared {
    explicit Shared(const ReplayBufferOptions& options)
        : ring{options.capacity}, seed{options.seed ? *options.seed : detail::draw_seed()} {}

    std::mutex mutex;
    detail::ReplayRing<Batch> ring;
    std::uint64_t seed;
    std::uint64_t draws = 0;
  };

  static Batch on_host(const Batch& batch) {
    static_cast<void>(&detail::save_batch<true, Batch>);  // which refuses a batch with parts that have no rows
    return map_tensors(batch, [](const at::Tensor& tensor) {
      const bool is_ready = tensor.layout() != c10::kStrided ||
                            (tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg());
      return is_ready ? tensor : tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
    });
  }

  std::int64_t capacity_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace fulmen
