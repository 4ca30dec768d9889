#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <range/v3/iterator/basic_iterator.hpp>
#include <range/v3/iterator/default_sentinel.hpp>
#include <range/v3/view/subrange.hpp>

namespace fulmen::detail {

/// A range-v3 cursor over `make(first)` to `make(end - 1)`. It makes a batch when that is read.
template <class Make>
class BatchCursor {
 public:
  using single_pass = std::true_type;

  BatchCursor() = default;
  BatchCursor(Make make, std::int64_t first, std::int64_t end)
      : make_{std::make_shared<Make>(std::move(make))}, index_{first}, end_{end} {}

  [[nodiscard]] auto read() const { return (*make_)(index_); }
  void next() { ++index_; }
  [[nodiscard]] bool equal(ranges::default_sentinel_t /*end*/) const { return index_ >= end_; }
  [[nodiscard]] std::ptrdiff_t distance_to(ranges::default_sentinel_t /*end*/) const {
    return std::max<std::int64_t>(0, end_ - index_);
  }

 private:
  std::shared_ptr<Make> make_;
  std::int64_t index_ = 0;
  std::int64_t end_ = 0;
};

/// The sized range that a loader's cursor walks.
template <class LoaderCursor>
auto batch_range(LoaderCursor cursor) {
  return ranges::make_subrange(ranges::basic_iterator<LoaderCursor>{std::move(cursor)}, ranges::default_sentinel_t{});
}

}  // namespace fulmen::detail
