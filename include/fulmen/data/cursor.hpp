#pragma once

#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <fulmen/data/source.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen::detail {

template <class Iterator>
struct ValueOf : Owned<std::remove_cvref_t<decltype(*std::declval<Iterator&>())>> {};
template <class Iterator>
  requires requires { typename std::iter_value_t<Iterator>; }
struct ValueOf<Iterator> : Owned<std::iter_value_t<Iterator>> {};

/// Reads a range one batch at a time. It advances only when asked for the next batch, so a source that makes its
/// batches on the fly is never run ahead.
template <class Range>
class Cursor {
  using Iterator = decltype(lookup::first(std::declval<Range&>()));
  using Sentinel = decltype(lookup::last(std::declval<Range&>()));

 public:
  using Batch = typename ValueOf<Iterator>::type;

  explicit Cursor(Range& range) : range_{range} {}
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  ~Cursor() {
    // LibTorch's loader refuses to begin again while prefetches are in flight. Reading it to its end could take
    // hours, so this cancels them instead, through a queue that the loader keeps protected.
    if constexpr (requires { range_.options().workers, range_.join(); }) {
      struct Access : Range {
        static void drain(Range& loader) { (loader.*&Access::shuttle_).drain(); }
      };
      if (place_) Access::drain(range_);
    }
  }

  [[gnu::always_inline]] std::optional<Batch> next() {
    if (!advance()) return std::nullopt;
    if constexpr (std::is_copy_constructible_v<Batch>) {
      return std::optional<Batch>{std::in_place, *place_->position};
    } else {
      static_assert(!std::forward_iterator<Iterator> || !std::is_lvalue_reference_v<decltype(*place_->position)>,
                    "fulmen: these batches cannot be copied, and moving them would empty their container. Make them "
                    "copyable, or yield them from Generate.");
      return std::optional<Batch>{std::in_place, std::move(*place_->position)};
    }
  }

  /// Steps over a batch without reading it. False at the end.
  bool advance() {
    if (!place_) {
      place_ = std::make_unique<Place>(range_);
    } else if (more_) {
      ++place_->position;
    }
    return more_ = place_->position != place_->end;
  }

 private:
  struct Place {
    Iterator position;
    Sentinel end;

    explicit Place(Range& range) : position(lookup::first(range)), end(lookup::last(range)) {}
  };

  Range& range_;
  std::unique_ptr<Place> place_;  // in an optional, GCC would warn users that it may be uninitialized
  bool more_ = false;
};

/// The type of a source's batches.
template <class Source>
using BatchOf = typename Cursor<std::remove_reference_t<decltype(open_pass(std::declval<Source&>(), {}))>>::Batch;

}  // namespace fulmen::detail
