#include <csignal>

#include <fulmen/base/os/deferred_end.hpp>

namespace fulmen::detail {

DeferredEnd::DeferredEnd() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    if (SignalWatch::is_unhandled(signal)) watches_.emplace_back(signal);
  }
}

DeferredEnd::~DeferredEnd() {
  const int signal = arrived();
  watches_.clear();
  if (signal != 0) std::raise(signal);
}

int DeferredEnd::arrived() const {
  for (const SignalWatch& watch : watches_) {
    if (watch.arrived()) return watch.signal();
  }
  return 0;
}

}  // namespace fulmen::detail
