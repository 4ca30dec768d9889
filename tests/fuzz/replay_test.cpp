#include "support/pch.hpp"

#include "checkpoint/helpers.hpp"
#include "fuzz/checkpoint.hpp"
#include "fuzz/idx.hpp"
#include "fuzz/ipu_config.hpp"
#include "fuzz/weights.hpp"

namespace {

using fuzz::Outcome;

TEST_CASE("The fuzzers' cases are accepted or refused, as their names say", "[fuzz]") {
  const std::map<std::string, Outcome (*)(std::string_view)> targets{{"checkpoint", fuzz::checkpoint},
                                                                     {"idx", fuzz::idx},
                                                                     {"ipu_config", fuzz::ipu_config},
                                                                     {"weights", fuzz::weights}};
  std::map<std::string, std::set<Outcome>> seen;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{FULMEN_SOURCE_DIR "/tests/fuzz/cases"}) {
    if (entry.is_directory()) continue;
    const std::filesystem::path& path = entry.path();
    CAPTURE(path);
    const std::string target = path.parent_path().filename();
    const Outcome expected = path.filename().string().starts_with("good-") ? Outcome::accepted : Outcome::refused;
    CHECK(targets.at(target)(checkpoint_tests::read_bytes(path)) == expected);
    seen[target].insert(expected);
  }
  for (const auto& target : targets) CHECK(seen[target.first].size() == 2);
}

TEST_CASE("A checkpoint with any one value replaced resumes or is refused", "[fuzz]") {
  const fulmen::State& sound = fuzz::sound_checkpoint();
  REQUIRE(fuzz::resume(sound) == Outcome::accepted);
  fuzz::Edit count{std::numeric_limits<std::size_t>::max(), {}};
  count(sound);
  REQUIRE((count.seen > 100 && count.seen <= 256));  // the fuzzer picks a value by one byte
  for (std::size_t value = 0; value < count.seen; ++value) {
    for (std::size_t replacement = 0; replacement < fuzz::replacements().size(); ++replacement) {
      fuzz::Edit edit{value, fuzz::replacements()[replacement]};
      const fulmen::State edited = edit(sound);
      CAPTURE(edit.place, replacement);
      CHECK_NOTHROW(fuzz::resume(edited));
    }
  }
}

}  // namespace
