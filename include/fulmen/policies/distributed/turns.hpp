#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>

#include <ATen/ops/full.h>

#include <fulmen/comm/communicator.hpp>
#include <fulmen/data/cursor.hpp>

namespace fulmen::detail {

/// How one rank reads a range of batches.
struct TurnRules {
  int turn = 0;        ///< It takes this batch of each round,
  int round = 1;       ///< of this many.
  bool votes = false;  ///< The ranks end together, as soon as one has no batch.
  bool warns = false;  ///< It has yet to say that batches were left out.

  void warn_of_leftovers();
};

/// One pass over one rank's batches. `Range` may be a reference.
template <class Range, Communicator C>
class Turns {
  using Source = Cursor<std::remove_reference_t<Range>>;

  struct Iterator {
    using value_type = typename Source::Batch;
    using difference_type = std::ptrdiff_t;

    value_type& operator*() const { return *turns->batch_; }
    Iterator& operator++() {
      turns->fetch();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !turns->batch_; }

    Turns* turns;
  };

 public:
  template <class Open>
  Turns(Open open, C& communicator, TurnRules& rules) : range_(open()), communicator_{communicator}, rules_{rules} {}

  [[nodiscard]] Iterator begin() { return ++Iterator{this}; }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  /// Reads the round to its end, so that a stream stands at the same place on every rank whenever an epoch stops.
  void fetch() {
    batch_.reset();
    for (int turn = 0; turn < rules_.round; ++turn) {
      if (turn != rules_.turn) {
        cursor_.advance();
      } else if (auto batch = cursor_.next()) {
        batch_.emplace(*std::move(batch));
      }
    }
    if (!rules_.votes) return;
    const at::Tensor votes = at::full({}, batch_ ? 1 : 0, at::kLong);
    communicator_.all_reduce(votes, ReduceOp::sum);
    const auto with_batch = votes.item<std::int64_t>();
    if (with_batch == communicator_.size()) return;
    if (with_batch > 0) rules_.warn_of_leftovers();
    batch_.reset();
  }

  Range range_;
  Source cursor_{range_};
  std::optional<typename Source::Batch> batch_;
  C& communicator_;
  TurnRules& rules_;
};

}  // namespace fulmen::detail
