#pragma once

// The stand-in does all work at once, but keeps track of what a GPU would have finished by when: a vector clock for
// each stream and for the host.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <c10/core/Stream.h>

namespace stand_in {

inline constexpr int devices = 2;
inline constexpr int streams_per_device = 8;

/// For each stream, how many of its launches are known to be over.
using Clock = std::array<std::int64_t, std::size_t{devices} * streams_per_device>;

/// What has happened since `take_counts`.
struct Counts {
  std::vector<std::string> waits;  ///< What made the host wait.
  int launches = 0;
  int overlapping_uploads = 0;      ///< Copies from the host that need not wait for other work on their device.
  int early_frees = 0;              ///< Memory that could have been given out again while another stream used it.
  std::array<int, devices> pins{};  ///< By the current device.
  Clock launches_by_lane{};
};

/// Guards all of the stand-in's state.
inline std::recursive_mutex mutex;
inline Counts counts;
inline std::array<Clock, std::tuple_size_v<Clock>> stream_clocks{};
inline Clock host_clock{};
inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local std::array<c10::StreamId, devices> current_streams{};

inline Counts take_counts() {
  const std::scoped_lock lock{mutex};
  return std::exchange(counts, {});
}

inline c10::Stream current_stream(c10::Device device) {
  const c10::DeviceIndex index = device.has_index() ? device.index() : current_device;
  return c10::Stream{c10::Stream::UNSAFE, {c10::kCUDA, index}, current_streams.at(index)};
}

/// A stream's place in a clock.
inline std::size_t lane_of(c10::Stream stream) {
  return (c10::StreamId{stream.device_index()} * streams_per_device) + stream.id();
}

inline void learn(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), std::ranges::max);
}

inline bool covers(const Clock& clock, const Clock& other) {
  return std::ranges::equal(clock, other, std::ranges::greater_equal{});
}

/// What is over before the next launch on a stream begins.
inline Clock& clock_of(std::size_t lane) {
  learn(stream_clocks.at(lane), host_clock);
  return stream_clocks.at(lane);
}

inline void launch(std::size_t lane) {
  ++clock_of(lane).at(lane);
  ++counts.launches;
  ++counts.launches_by_lane.at(lane);
}

inline void wait_for(const Clock& clock, std::string cause) {
  learn(host_clock, clock);
  counts.waits.push_back(std::move(cause));
}

/// Whether another stream of the device has work that this one does not wait for.
inline bool runs_beside_other_work(std::size_t lane) {
  const std::size_t first = lane - (lane % streams_per_device);
  for (std::size_t other = first; other < first + streams_per_device; ++other) {
    if (clock_of(lane).at(other) < stream_clocks.at(other).at(other)) return true;
  }
  return false;
}

}  // namespace stand_in
