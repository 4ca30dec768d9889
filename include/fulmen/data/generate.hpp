#pragma once

#include <cstddef>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>

#include <fulmen/base/traits.hpp>

namespace fulmen {

/// Batches made on the fly by a callable. It is called only when a batch is needed. If it returns a `std::optional`,
/// an empty one ends the epoch; otherwise the source is endless.
template <class Make>
class Generate {
  using Made = std::remove_cvref_t<std::invoke_result_t<Make&>>;
  using Slot = std::conditional_t<detail::Specializes<Made, std::optional>, Made, std::optional<Made>>;

  class Iterator {
   public:
    using value_type = typename Slot::value_type;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(Make& make) : make_{&make} {}

    value_type& operator*() const { return *current(); }
    Iterator& operator++() {
      current().reset();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !current(); }

   private:
    Slot& current() const {
      if (!batch_ && !ended_) {
        // An assignment would make GCC warn that the batch may be uninitialized.
        if (Slot made = (*make_)()) batch_.emplace(*std::move(made));
        ended_ = !batch_;
      }
      return batch_;
    }

    Make* make_ = nullptr;
    mutable Slot batch_;
    mutable bool ended_ = false;
  };

 public:
  /// A resumed run carries on with the callable's next batch, instead of replaying those that it has seen.
  static constexpr bool keeps_its_position = true;

  explicit Generate(Make make) : make_{std::move(make)} {}

  /// Starts an epoch.
  [[nodiscard]] Iterator begin() { return Iterator{make_}; }
  /// The end of any epoch.
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  Make make_;
};

}  // namespace fulmen
