#include "support/pch.hpp"

#include "fuzz/arrays.hpp"
#include "fuzz/checkpoint.hpp"
#include "fuzz/config.hpp"
#include "fuzz/csv.hpp"
#include "fuzz/exported.hpp"
#include "fuzz/idx.hpp"
#include "fuzz/ipu_config.hpp"
#include "fuzz/old_format.hpp"
#include "fuzz/table.hpp"
#include "fuzz/weights.hpp"
#include "fuzz/weights_index.hpp"
#include "support/files.hpp"

namespace cases_test {

namespace {

using fuzz::Outcome;

TEST_CASE("The fuzzers' cases are accepted or refused, as their names say", "[fuzz]") {
  const std::map<std::string, Outcome (*)(std::string_view)> targets{{"arrays", fuzz::arrays},
                                                                     {"checkpoint", fuzz::checkpoint},
                                                                     {"config", fuzz::config},
                                                                     {"table", fuzz::table},
                                                                     {"csv", fuzz::csv},
                                                                     {"exported", fuzz::exported},
                                                                     {"idx", fuzz::idx},
                                                                     {"ipu_config", fuzz::ipu_config},
                                                                     {"old_format", fuzz::old_format},
                                                                     {"weights", fuzz::weights},
                                                                     {"weights_index", fuzz::weights_index}};
  std::map<std::string, std::set<Outcome>> seen;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{FULMEN_SOURCE_DIR "/tests/fuzz/cases"}) {
    if (entry.is_directory()) continue;
    const std::filesystem::path& path = entry.path();
    CAPTURE(path);
    const std::string target = path.parent_path().filename();
    const Outcome expected = path.filename().string().starts_with("good-") ? Outcome::accepted : Outcome::refused;
    CHECK(targets.at(target)(support::read_bytes(path)) == expected);
    seen[target].insert(expected);
  }
  for (const auto& target : targets) CHECK(seen[target.first].size() == 2);
}

TEST_CASE("A checkpoint with any one value replaced resumes or is refused", "[fuzz]") {
  const fulmen::State& sound = fuzz::sound_checkpoint();
  REQUIRE(fuzz::resume(sound) == Outcome::accepted);
  fuzz::Edit count{std::numeric_limits<std::size_t>::max(), {}};
  count(sound);
  REQUIRE(count.seen > 100);
  for (std::size_t value = 0; value < count.seen; ++value) {
    for (std::size_t replacement = 0; replacement < fuzz::replacements().size(); ++replacement) {
      fuzz::Edit edit{value, fuzz::replacements()[replacement]};
      const fulmen::State edited = edit(sound);
      CAPTURE(edit.place, replacement);
      CHECK_NOTHROW(fuzz::resume(edited));
    }
  }
}

TEST_CASE("Saved values that would overflow, or be broadcast, are refused", "[fuzz]") {
  const auto resume_with = [](const std::string& place, const fulmen::State& replacement) {
    for (std::size_t value = 0; value < 1000; ++value) {
      fuzz::Edit edit{value, replacement};
      const fulmen::State edited = edit(fuzz::sound_checkpoint());
      if (edit.place == place) return fuzz::resume(edited);
    }
    throw std::invalid_argument{"the checkpoint has no " + place};
  };
  for (const char* counter :
       {"/loop/0/optimizers/0/updates", "/loop/0/validated_batches", "/lr_schedulers/0/last_epoch",
        "/lr_schedulers/1/num_bad_epochs", "/precision/_growth_tracker",
        "/callbacks/EarlyStopping(val_loss, min)/wait_count", "/callbacks/WeightAveraging/count"}) {
    CAPTURE(counter);
    CHECK(resume_with(counter, 1) == Outcome::accepted);
    CHECK(resume_with(counter, std::numeric_limits<std::int64_t>::max()) == Outcome::refused);
  }
  CHECK(resume_with("/loop/0/logged/training/0/reduction", 4) == Outcome::refused);
  CHECK(resume_with("/callbacks/WeightAveraging/weights/0/average", torch::ones({2, 3})) == Outcome::accepted);
  CHECK(resume_with("/callbacks/WeightAveraging/weights/0/average", torch::ones({3})) == Outcome::refused);
}

}  // namespace

}  // namespace cases_test
