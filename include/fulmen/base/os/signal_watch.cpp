#include <array>
#include <cstddef>

#include <fulmen/base/os/signal_watch.hpp>

namespace fulmen::detail {

SignalWatch::SignalWatch(int signal) : signal_{signal}, seen_{slot(signal).arrivals} {
  const std::scoped_lock lock{mutex()};
  if (slot(signal_).watches++ > 0) return;
  struct sigaction action{};
  action.sa_handler = [](int arrived) { ++slot(arrived).arrivals; };
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  sigaction(signal_, &action, &slot(signal_).earlier);
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock{mutex()};
  if (--slot(signal_).watches == 0) sigaction(signal_, &slot(signal_).earlier, nullptr);
}

bool SignalWatch::can_watch(int signal) {
  return signal > 0 && signal < NSIG && signal != SIGKILL && signal != SIGSTOP &&
         sigaction(signal, nullptr, nullptr) == 0;
}

bool SignalWatch::is_unhandled(int signal) {
  struct sigaction present{};
  return sigaction(signal, nullptr, &present) == 0 && present.sa_handler == SIG_DFL;
}

SignalWatch::Slot& SignalWatch::slot(int signal) {
  static constinit std::array<Slot, NSIG> slots{};
  return slots[static_cast<std::size_t>(signal)];
}

std::mutex& SignalWatch::mutex() {
  static std::mutex shared;
  return shared;
}

}  // namespace fulmen::detail
