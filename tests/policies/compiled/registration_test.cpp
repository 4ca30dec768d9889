#include "support/pch.hpp"

#include <dlfcn.h>
#include <torch/csrc/autograd/engine.h>

#include "policies/compiled/scripted.hpp"
#include "support/ranks.hpp"

namespace registration_test {

namespace {

using namespace capture_tests;

bool is_registered() {
  auto& dispatcher = c10::Dispatcher::singleton();
  const bool fallback = dispatcher.hasBackendFallbackForDispatchKey(c10::DispatchKey::TESTING_ONLY_GenericMode);
  CHECK((&torch::autograd::Engine::get_default_engine() != &torch::autograd::Engine::get_base_engine()) == fallback);
  return fallback;
}

/// One build of libraries/recording.cpp, which lies beside the test program.
class Library {
 public:
  explicit Library(const std::string& name) {
    const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("lib" + name + ".so");
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    CAPTURE(path);
    REQUIRE(handle_ != nullptr);
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { dlclose(handle_); }

  void require_recording() const {
    using Function = bool(Tensor&, std::vector<std::string>&);
    Tensor tensor = torch::full({}, 3.0);
    std::vector<std::string> heard;
    REQUIRE(reinterpret_cast<Function*>(dlsym(handle_, "record_square"))(tensor, heard));
    CHECK(heard == std::vector<std::string>{"call aten::square", "run aten::pow"});
    CHECK(tensor.item<double>() == 9);
  }

 private:
  void* handle_;
};

TEST_CASE("Whoever records first registers with LibTorch for the whole process", "[capture]") {
  if (!support::is_rank()) {
    for (const char* first : {"visible", "hidden", "program", "unloaded"}) support::Job{}.pass(1, first);
    return;
  }
  const std::string first = support::scenario();
  const Experiment experiment{classifier(), classified_rows(80)};
  const Library visible{"recording_visible"};
  std::optional<Library> hidden{"recording_hidden"};

  // Neither the header, nor loading, nor a trainer that has not yet recorded registers anything.
  train(experiment, fulmen::SingleDevice{});
  const fulmen::Trainer<fulmen::Cpu, fulmen::Captured> idle;
  REQUIRE_FALSE(is_registered());

  if (first == "program") {
    require_replayed(experiment, 9);
  } else {
    (first == "visible" ? visible : *hidden).require_recording();
  }
  REQUIRE(is_registered());
  if (first == "unloaded") {  // between two steps, which takes the registration with it
    const Script unloading = [&](Scripted& self) {
      self.before_batch = [&](std::int64_t batches) {
        if (batches == 2) hidden.reset();
      };
    };
    CHECK(train({classifier() + unloading, experiment.batches}, fulmen::Captured{}).stats.replayed == 9);
  }

  // A second registration would throw, and each must hear its own operations through the first one's code.
  visible.require_recording();
  require_replayed(experiment, 9);
  if (hidden) hidden->require_recording();
}

}  // namespace

}  // namespace registration_test
