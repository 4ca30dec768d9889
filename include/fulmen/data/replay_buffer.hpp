#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/StringUtil.h>
#include <c10/util/accumulate.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/data/tensor_rows.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/batch_structure.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen {
namespace detail {

/// Copies rows between contiguous tensors on the host. A LibTorch operation would be slower, and a recorded step would
/// put it off until after the buffer's lock is released.
class RowCopier {
 public:
  RowCopier(const at::Tensor& to, const at::Tensor& from);

  void operator()(std::int64_t to, std::int64_t from, std::int64_t rows = 1) const;

 private:
  std::byte* to_;
  const std::byte* from_;
  std::int64_t bytes_;
};

/// The rows that all of a batch's tensors have.
std::int64_t rows_to_keep(const auto& batch) {
  const std::optional<std::int64_t> rows = batch_size(batch);
  for_each_tensor(batch, [&](const at::Tensor& tensor) {
    if (tensor.dim() > 0 && tensor.size(0) == rows && tensor.layout() == c10::kStrided && !tensor.is_quantized())
      return;
    misconfigured(
        "[ReplayBuffer] each tensor must be dense, with the batch's rows as its first dimension, but one has shape {}. "
        "For a single row, use unsqueeze(0).",
        c10::str(tensor.sizes()));
  });
  if (!rows) misconfigured("[ReplayBuffer] the batch holds no tensor. Push tensors whose first dimension is the rows.");
  return *rows;
}

void require_like_rows(const at::Tensor& kept, const at::Tensor& given);

/// The newest rows of some batches. Row 0 is the oldest.
template <class Batch>
class ReplayRing {
 public:
  explicit ReplayRing(std::int64_t capacity) : capacity_{capacity} {}

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// The batch's tensors are contiguous and on the host.
  void push(const Batch& batch) {
    const std::int64_t given = rows_to_keep(batch);
    if (!rows_) rows_ = map_tensors(batch, [&](const at::Tensor& tensor) { return rows_like(tensor, capacity_); });
    if (!for_each_pair(*rows_, batch, require_like_rows)) {
      misconfigured("[ReplayBuffer] this batch holds other tensors than the first one did. Push batches of one form.");
    }
    const std::int64_t count = std::min(given, capacity_);
    const std::int64_t end = (oldest_ + size_) % capacity_;
    const std::int64_t before_wrap = std::min(count, capacity_ - end);
    for_each_pair(*rows_, batch, [&](const at::Tensor& kept, const at::Tensor& tensor) {
      const RowCopier copy{kept, tensor};
      copy(end, given - count, before_wrap);
      copy(0, given - count + before_wrap, count - before_wrap);
    });
    oldest_ = (oldest_ + std::max<std::int64_t>(size_ + count - capacity_, 0)) % capacity_;
    size_ = std::min(size_ + count, capacity_);
  }

  /// A copy of these rows, of which there must be some.
  [[nodiscard]] Batch take(std::vector<std::int64_t> rows) const {
    for (std::int64_t& row : rows) row += row < capacity_ - oldest_ ? oldest_ : oldest_ - capacity_;
    return map_tensors(rows_.value(), [&](const at::Tensor& kept) {
      at::Tensor taken = rows_like(kept, std::ssize(rows));
      const RowCopier copy{taken, kept};
      for (std::int64_t i = 0; const std::int64_t row : rows) copy(i++, row);
      return taken;
    });
  }

 private:
  std::int64_t capacity_;
  std::optional<Batch> rows_;
  std::int64_t oldest_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace detail

/// Options of `ReplayBuffer`.
struct ReplayBufferOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count capacity = 100'000;             ///< In rows. Beyond it, each new row replaces the oldest.
  std::optional<std::uint64_t> seed{};  ///< For `sample`. By default it is drawn from the global generator.
};

/// Keeps the newest rows of pushed batches, and samples from them. The rows are on the host. Any thread may use it, and
/// copies share one buffer. Given to `with`, it is in every checkpoint.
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

  /// Draws rows uniformly, with replacement.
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

  /// The number of rows that it holds.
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

  /// Restores a `state_dict`. The capacity may differ, if the rows fit.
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
