#include "support/pch.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <random>
#include <stdexcept>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <fulmen/data/prefetcher.hpp>

namespace prefetcher_test {

namespace {

using fulmen::detail::Prefetcher;

std::atomic<int> living_threads = 0;

void count_thread() {
  struct Counted {
    Counted() { ++living_threads; }
    ~Counted() { --living_threads; }
  };
  thread_local const Counted counted;
}

}  // namespace

TEST_CASE("prefetched items and errors arrive in order, from a bounded distance ahead", "[data]") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  for (int round = 0; round < 40; ++round) {
    const auto draw = [&](std::int64_t low, std::int64_t high) {
      return std::uniform_int_distribution{low, high}(random);
    };
    const std::int64_t count = draw(0, 30);
    const std::int64_t workers = draw(0, 4);
    const std::int64_t depth = draw(1, 6);
    const std::int64_t wanted = draw(0, count);
    const std::int64_t failing = draw(0, 30);
    CAPTURE(count, workers, depth, wanted, failing);
    std::atomic<std::int64_t> started = 0;
    const auto make = [&](std::int64_t index) {
      ++started;
      std::this_thread::sleep_for(std::chrono::microseconds{(index * 37) % 100});
      if (index == failing) throw std::range_error{"unreadable"};
      return std::make_unique<std::int64_t>(index);
    };
    {
      Prefetcher prefetcher{make, count, workers, depth, count_thread};
      for (std::int64_t index = 0; index < wanted; ++index) {
        if (index == failing) {
          REQUIRE_THROWS_AS(prefetcher.next(), std::range_error);
        } else {
          REQUIRE(*prefetcher.next() == index);
        }
        REQUIRE(started <= index + 1 + (workers > 0 ? depth : 0));
        REQUIRE(living_threads <= workers);
      }
    }
    REQUIRE(living_threads == 0);
  }
}

TEST_CASE("workers run ahead without being asked", "[data]") {
  std::atomic<int> made = 0;
  const Prefetcher prefetcher{[&](std::int64_t) { return ++made; }, 100, 2, 5, count_thread};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{30};
  while (made < 5 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  CHECK(made == 5);
}

}  // namespace prefetcher_test
