#pragma once

#include <deque>

#include <fulmen/base/os/signal_watch.hpp>

namespace fulmen::detail {

/// A signal that would end the process does so only when this goes, so that there is time to clean up. Signals that the
/// program handles or ignores are left to it.
class DeferredEnd {
 public:
  DeferredEnd();
  DeferredEnd(const DeferredEnd&) = delete;
  DeferredEnd& operator=(const DeferredEnd&) = delete;
  ~DeferredEnd();

  /// The signal, or 0.
  [[nodiscard]] int arrived() const;

 private:
  std::deque<SignalWatch> watches_;
};

}  // namespace fulmen::detail
