#pragma once

#include <iterator>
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

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC can lose track of whether position_ holds a value
#endif
  ~Cursor() {
    // LibTorch's loader refuses to begin again while prefetches are in flight. Reading it to its end could take
    // hours, so this cancels them instead, through a queue that the loader keeps protected.
    if constexpr (requires { range_.options().workers, range_.join(); }) {
      struct Access : Range {
        static void drain(Range& loader) { (loader.*&Access::shuttle_).drain(); }
      };
      if (position_) Access::drain(range_);
    }
  }
#pragma GCC diagnostic pop

  [[gnu::always_inline]] std::optional<Batch> next() {
    if (!advance()) return std::nullopt;
    if constexpr (std::is_copy_constructible_v<Batch>) {
      return std::optional<Batch>{std::in_place, **position_};
    } else {
      static_assert(!std::forward_iterator<Iterator> || !std::is_lvalue_reference_v<decltype(**position_)>,
                    "fulmen: these batches cannot be copied, and moving them would empty their container. Make them "
                    "copyable, or yield them from Generate.");
      return std::optional<Batch>{std::in_place, std::move(**position_)};
    }
  }

  /// Steps over a batch without reading it. False at the end.
  bool advance() {
    if (!position_) {
      position_.emplace(lookup::first(range_));
      end_.emplace(lookup::last(range_));
    } else if (more_) {
      ++*position_;
    }
    return more_ = *position_ != *end_;
  }

 private:
  Range& range_;
  std::optional<Iterator> position_;
  std::optional<Sentinel> end_;
  bool more_ = false;
};

/// The type of a source's batches.
template <class Source>
using BatchOf = typename Cursor<std::remove_reference_t<decltype(open_pass(std::declval<Source&>(), {}))>>::Batch;

}  // namespace fulmen::detail
