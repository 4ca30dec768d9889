#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/data/cursor.hpp>
#include <fulmen/data/generate.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail::ipu {

/// The micro-batches of an evaluation's last batch, if they are too few to fill a call.
struct Tail {
  std::int64_t micro_batches;
  std::int64_t rows;
  std::int64_t rows_of_each;  // but the last
};

inline std::string too_few_batches(std::int64_t needed, std::int64_t full, std::int64_t processes) {
  return fmt::format(
      "[ipu] a training call takes {} full batches, but the data has {} for {} process(es). Lower batch_size, "
      "device_iterations, accumulate_grad_batches or devices.",
      needed, full, processes);
}

/// Reads one pass of the user's micro-batches and joins them into those of calls.
template <class Source>
class Combiner {
 public:
  using Batch = BatchOf<Source>;

  /// What is left at the end is dropped, unless there is a `tail` in which to describe it.
  Combiner(Source& source, const Pass& pass, std::int64_t slots, std::optional<Tail>* tail)
      : range_{open_pass(source, pass)}, slots_{slots}, tail_{tail}, at_start_{pass.first_batch == 0} {
    if constexpr (!SeekableSource<Source>) {
      for (std::int64_t skipped = 0; skipped < pass.first_batch && cursor_.advance();) ++skipped;
    }
  }

  std::optional<Batch> next() {
    std::vector<Batch> parts;
    bool regular = true;
    while (regular && std::ssize(parts) < slots_) {
      auto part = cursor_.next();
      if (!part) break;
      if (batch_size(*part) == 0) continue;
      regular = has_first_shape(parts.emplace_back(*std::move(part)));
    }
    const bool whole = regular && std::ssize(parts) == slots_;
    if (std::exchange(at_start_, false) && !parts.empty() && !whole && tail_ == nullptr) {
      const std::string problem = too_few_batches(slots_, std::ssize(parts) - (regular ? 0 : 1), 1);
      if constexpr (!KeepsItsPosition<Source>) misconfigured("{}", problem);
      warn(problem);  // this may be the end of a stream that has served earlier epochs
    }
    if (parts.empty() || (!whole && tail_ == nullptr)) return std::nullopt;
    if (!regular && parts.size() > 1) require_lengths_follow_rows(parts.front(), parts.back());
    Batch combined = slots_ == 1 ? parts[0] : concatenate_batches(parts);
    if (tail_ != nullptr) tail_->reset();
    if (!whole) *tail_ = Tail{std::ssize(parts), batch_size(combined).value_or(1), batch_size(parts[0]).value_or(1)};
    return combined;
  }

 private:
  /// A short batch is later cut off its neighbours in proportion to its rows.
  static void require_lengths_follow_rows(const Batch& full, const Batch& last) {
    const Tensors full_tensors = tensors_of(full);
    const Tensors last_tensors = tensors_of(last);
    for (std::size_t i = 0; i < full_tensors.size(); ++i) {
      if (full_tensors[i].dim() == 0 ||
          full_tensors[i].size(0) * *batch_size(last) == last_tensors[i].size(0) * *batch_size(full))
        continue;
      misconfigured(
          "[ipu] tensor {} of the short last batch does not shrink with its rows. Keep it in the module, or use "
          "drop_last.",
          i);
    }
  }

  /// Only the last batch may differ, and only in its rows.
  bool has_first_shape(const Batch& part) {
    const std::string signature = signature_of(tensors_of(part));
    if (!first_) first_ = {signature, signature_of(tensors_of(slice_batch(part, 0, 0)))};
    if (signature == first_->first) return true;
    if (signature_of(tensors_of(slice_batch(part, 0, 0))) == first_->second && !cursor_.advance()) return false;
    misconfigured(
        "[ipu] shapes are fixed, but the data has a batch of {} after one of {}. Pad them to one shape; only "
        "the last may have fewer rows.",
        signature, first_->first);
  }

  using Range = decltype(open_pass(std::declval<Source&>(), {}));
  Range range_;
  Cursor<std::remove_reference_t<Range>> cursor_{range_};
  std::int64_t slots_;
  std::optional<Tail>* tail_;
  bool at_start_;
  std::optional<std::pair<std::string, std::string>> first_;  // the first batch's signature, and without its rows
};

/// Whether a source knows its length and can show its last batch, which may be short.
template <class Source>
concept Measurable = requires(Source& source) { std::size(source); } &&
                     (SeekableSource<Source> || requires(Source& source) { lookup::first(source)[0]; });

/// PopTorch's data loader around one of the user's, whose batches are the micro-batches. It keeps their order, and
/// seeks if they can.
template <class Source>
class CombinedLoader {
  struct Next {
    std::shared_ptr<Combiner<Source>> combiner;
    auto operator()() const { return combiner->next(); }
  };

 public:
  static constexpr bool keeps_its_position = KeepsItsPosition<Source>;

  /// `tail` is null for training, where each process takes a block of whole calls.
  CombinedLoader(Source& source, const Options& options, std::optional<Tail>* tail)
      : source_{&source}, slots_{Layout{options}.slots()}, tail_{tail} {
    if (tail != nullptr || options.distributed.num_processes() == 1) return;
    processes_ = options.distributed.num_processes();
    process_ = options.distributed.process_id();
    if (!Measurable<Source>)
      misconfigured("[ipu] {} processes need data that knows its length, such as a TensorLoader.", processes_);
    shared_seed_ = options.random_seed();
    if constexpr (requires { source.options().shuffle; }) {
      if (source.options().shuffle && !shared_seed_) {
        misconfigured("[ipu] {} processes must shuffle alike. Set random_seed in the training options.", processes_);
      }
    }
  }

  /// Counted anew each time, since a source such as a replay buffer grows.
  [[nodiscard]] std::size_t size() const
    requires Measurable<Source>
  {
    const auto length = static_cast<std::int64_t>(std::size(*source_));
    return static_cast<std::size_t>(tail_ != nullptr ? (length + slots_ - 1) / slots_ : whole_calls(length));
  }

  [[nodiscard]] std::uint64_t seed() const
    requires SeekableSource<Source>
  {
    return shared_seed_ ? static_cast<std::uint64_t>(*shared_seed_) : source_->seed();
  }
  [[nodiscard]] Generate<Next> batches(const Pass& pass) const
    requires SeekableSource<Source>
  {
    return open(pass);
  }

  auto begin()
    requires(!SeekableSource<Source>)
  {
    pass_.reset();  // first, because LibTorch's loader allows one pass at a time
    return pass_.emplace(open({})).begin();
  }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  [[nodiscard]] Generate<Next> open(Pass pass) const {
    std::int64_t first_call = pass.first_batch;
    if constexpr (Measurable<Source>) {
      if (process_ > 0) first_call += process_ * static_cast<std::int64_t>(size());
    }
    pass.first_batch = first_call * slots_;
    return Generate{Next{std::make_shared<Combiner<Source>>(*source_, pass, slots_, tail_)}};
  }

  [[nodiscard]] std::string signature_at(std::int64_t index) const {
    if constexpr (SeekableSource<Source>) {
      auto range = source_->batches({.first_batch = index});
      return signature_of(tensors_of(Cursor{range}.next()));
    } else {
      return signature_of(tensors_of(BatchOf<Source>(lookup::first(*source_)[index])));
    }
  }

  [[nodiscard]] std::int64_t whole_calls(std::int64_t length) const {
    bool last_is_short = false;
    if (length > 1 && length % slots_ == 0) {  // otherwise the last batch is dropped anyway
      const RandomDetour detour{Devices{}};
      last_is_short = signature_at(length - 1) != signature_at(0);
    }
    const std::int64_t full = length - (last_is_short ? 1 : 0);
    if (full / slots_ >= processes_) return full / slots_ / processes_;
    misconfigured("{}", too_few_batches(slots_, full, processes_));
  }

  Source* source_;
  std::int64_t slots_;
  std::optional<Tail>* tail_;
  std::int64_t processes_ = 1;
  std::int64_t process_ = 0;
  std::optional<std::int64_t> shared_seed_;
  std::optional<Generate<Next>> pass_;
};

}  // namespace fulmen::detail::ipu
