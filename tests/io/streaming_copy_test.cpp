#include "support/pch.hpp"

#include <algorithm>
#include <cstddef>
#include <random>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <fulmen/checkpoint/streaming_copy.hpp>

namespace streaming_copy_test {

TEST_CASE("A streaming copy changes the bytes that std::copy does, at every length and alignment", "[io]") {
  std::mt19937 random{7};
  std::vector<std::byte> source(120);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  for (std::size_t size = 0; size < 100; ++size) {
    for (std::size_t offset = 0; offset < 17; ++offset) {
      const std::byte* from = source.data() + (size % 7);
      std::vector<std::byte> target(source.size(), std::byte{0xAA});
      std::vector<std::byte> expected = target;
      std::copy_n(from, size, expected.data() + offset);
      fulmen::detail::streaming_copy(target.data() + offset, from, size);
      REQUIRE((target == expected));
    }
  }
}

}  // namespace streaming_copy_test
