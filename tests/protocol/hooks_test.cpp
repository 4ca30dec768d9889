#include "support/pch.hpp"

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/callbacks.hpp>

namespace hooks_test {

namespace {

namespace hooks = fulmen::hooks;
namespace internal = fulmen::detail;
using fulmen::is_overridden_v;

struct None {};
struct Plain {
  void training_step_end(int) {}
};
struct Overloaded {
  int training_step(int) { return 1; }
  int training_step(int, int) { return 2; }
};
struct Templated {
  auto training_step(auto batch, auto index, auto optimizer) { return batch + index + optimizer; }
};
struct Inherited : Plain {};
class Private {
  void training_step_end(int) {}
};
struct Static {
  static void setup() {}
};
struct Freed {
  // [not-hooks]
  using not_hooks = fulmen::hook_list<fulmen::hooks::backward, fulmen::hooks::train_step>;
  // [/not-hooks]
  int backward = 0;
  void train_step() {}
};
struct Declared {
  // [overrides]
  using overrides = fulmen::hook_list<fulmen::hooks::on_fit_start, fulmen::hooks::on_fit_end>;
  // [/overrides]
  void on_fit_start() {}
  void on_fit_end() {}
};

TEST_CASE("a hook is found whatever its kind, signature or access", "[hooks]") {
  STATIC_CHECK_FALSE(is_overridden_v<hooks::training_step_end, None>);
  STATIC_CHECK(is_overridden_v<hooks::training_step_end, Plain>);
  STATIC_CHECK(is_overridden_v<hooks::training_step_end, const Plain&>);
  STATIC_CHECK_FALSE(is_overridden_v<hooks::validation_step_end, Plain>);
  STATIC_CHECK(is_overridden_v<hooks::training_step, Overloaded>);
  STATIC_CHECK(is_overridden_v<hooks::training_step, Templated>);
  STATIC_CHECK(is_overridden_v<hooks::training_step_end, Inherited>);
  STATIC_CHECK(is_overridden_v<hooks::training_step_end, Private>);
  STATIC_CHECK(is_overridden_v<hooks::setup, Static>);
  STATIC_CHECK_FALSE(is_overridden_v<hooks::setup, int>);
}

TEST_CASE("not_hooks frees a name, and overrides accepts what is declared", "[hooks]") {
  STATIC_CHECK_FALSE(is_overridden_v<hooks::backward, Freed>);
  STATIC_CHECK(internal::audit<Freed, internal::role::modules>());
  STATIC_CHECK(internal::audit<Declared, internal::role::callbacks>());
}

TEST_CASE("the longest callable overload runs, with the leading arguments", "[hooks]") {
  Overloaded overloaded;
  Templated templated;
  CHECK(internal::call_hook<hooks::training_step>(overloaded, 1, 20, 300) == 2);
  CHECK(internal::call_hook<hooks::training_step>(overloaded, 1) == 1);
  CHECK(internal::call_hook<hooks::training_step>(templated, 1, 20, 300) == 321);
}

TEST_CASE("a callback takes nothing, the run, or the run, the module and arguments", "[hooks]") {
  struct Nothing {
    int state_dict() { return 0; }
  } nothing;
  struct RunOnly {
    int state_dict(int run) { return run; }
  } run_only;
  struct Some {
    int state_dict(int run, int module, int optimizer) { return run + module + optimizer; }
  } some;
  int run = 1;
  int module = 20;
  CHECK(internal::call_observer<hooks::state_dict>(nothing, run, module, 300, 4000) == 0);
  CHECK(internal::call_observer<hooks::state_dict>(run_only, run, module, 300, 4000) == 1);
  CHECK(internal::call_observer<hooks::state_dict>(some, run, module, 300, 4000) == 321);
}

template <class Second, class Third = std::int64_t>
struct Taking {
  void test_step(int, Second, Third = {}) {}
};

template <class Model, std::size_t position>
constexpr bool converts_index =
    internal::converts_index<hooks::test_step, Model, std::tuple<int&, const std::int64_t&, const std::int64_t&>>(
        std::make_index_sequence<position>{});

TEST_CASE("a step may take an index as any integer, but not as a flag or a fraction", "[hooks]") {
  STATIC_CHECK_FALSE(converts_index<Taking<int>, 1>);
  STATIC_CHECK_FALSE(converts_index<Taking<std::size_t>, 1>);
  STATIC_CHECK_FALSE(converts_index<Taking<const std::int64_t&>, 1>);
  STATIC_CHECK_FALSE(converts_index<Taking<int>, 2>);
  STATIC_CHECK(converts_index<Taking<bool>, 1>);
  STATIC_CHECK(converts_index<Taking<float>, 1>);
  STATIC_CHECK(converts_index<Taking<const double&>, 1>);
  STATIC_CHECK(converts_index<Taking<int, bool>, 2>);
}

struct Saved {
  int entries = 0;
};
struct Net {};

template <class Parameter>
struct Saving {
  void on_save_checkpoint(Parameter) {}
  void on_load_checkpoint(int, const Net&, Parameter) {}
  void optimizer_step(Parameter, auto&) {}
  void on_after_batch_transfer(Parameter) {}
  void on_train_batch_start(Parameter) {}
  void on_fit_end(int, Parameter) {}
  void convert_module(int, Parameter) {}
};
struct DeducesCopy {
  auto on_save_checkpoint(auto checkpoint) { ++checkpoint.entries; }
};
struct DeducesReference {
  auto on_save_checkpoint(auto&& checkpoint) { ++checkpoint.entries; }
  auto on_load_checkpoint(const auto& checkpoint) { static_cast<void>(checkpoint.entries); }
  void optimizer_zero_grad(const std::same_as<Saved> auto&) {}
};

template <class Hook, class T, bool observer, class... Args>
constexpr bool loses =
    internal::loses_changes<Hook, T, std::tuple<Args&...>, observer>(std::index_sequence_for<Args...>{});

template <class Parameter>
constexpr int losing_hooks = loses<hooks::on_save_checkpoint, Saving<Parameter>, false, Saved> +
                             loses<hooks::on_load_checkpoint, Saving<Parameter>, true, int, Net, Saved> +
                             loses<hooks::optimizer_step, Saving<Parameter>, false, Saved, int> +
                             loses<hooks::on_after_batch_transfer, Saving<Parameter>, false, Saved> +
                             loses<hooks::on_fit_end, Saving<Parameter>, true, int, Saved> +
                             loses<fulmen::calls::convert_module, Saving<Parameter>, false, int, Saved>;

TEST_CASE("a hook may not take by value what it is meant to change", "[hooks]") {
  STATIC_CHECK(losing_hooks<Saved> == 6);
  STATIC_CHECK(losing_hooks<Saved&> == 0);
  STATIC_CHECK(losing_hooks<const Saved&> == 0);
  STATIC_CHECK(loses<hooks::on_save_checkpoint, DeducesCopy, false, Saved>);
  STATIC_CHECK_FALSE(loses<hooks::on_save_checkpoint, DeducesReference, false, Saved>);
  STATIC_CHECK_FALSE(loses<hooks::on_load_checkpoint, DeducesReference, false, Saved>);
  STATIC_CHECK_FALSE(loses<hooks::optimizer_zero_grad, DeducesReference, false, Saved>);
  STATIC_CHECK_FALSE(loses<hooks::on_train_batch_start, Saving<Saved>, false, Saved>);
}

/// Each name here is a misspelt hook in another class.
class Ordinary {
 public:
  using not_hooks = fulmen::hook_list<fulmen::hooks::on_train_epoch_ends>;
  struct TestStep {};
  int train_start = 0;
  std::function<void()> on_train_finished;

  void on_train_epoch_ends() {}
  int train_end() const { return test_end; }
  int validation_steps() const { return val_data_loader; }
  void save_checkpoint(const std::string& /*path*/) {}
  void load_checkpoint(int /*epoch*/) {}
  void log_metrics(const Saved&) {}
  void fit_end() {}
  void on_fit_end() { fit_end(); }

 private:
  int test_end = 0;
  int val_data_loader = 0;
};

TEST_CASE("data, getters and helpers may have the name of a misspelt hook", "[hooks]") {
  STATIC_CHECK(internal::audit<Ordinary, internal::role::modules>());
}

struct Named {
  std::string name;
  void on_fit_end() {}
};
struct Last : Named {
  static constexpr auto order = fulmen::CallbackOrder::checkpoint;
};

TEST_CASE("a member that is only called order does not order its callback", "[hooks]") {
  struct Norm {
    int order = 2;
  };
  STATIC_CHECK(internal::order_of<Norm>() == fulmen::CallbackOrder::ordinary);
}

TEST_CASE("callbacks may be owned, lent or optional, and are chosen by hook and order", "[hooks]") {
  using enum fulmen::CallbackOrder;
  Named lent{"lent"};
  std::tuple holders{
      Last{{"last"}}, Named{"owned"}, std::ref(lent), std::optional<Named>{}, std::optional{Named{"chosen"}}, Static{}};
  std::vector<std::string> visited;
  const auto visit = [&](Named& callback) { visited.push_back(callback.name); };
  internal::for_each_callback<hooks::on_fit_end, ordinary, monitor>(holders, visit);
  internal::for_each_callback<hooks::on_fit_end, checkpoint, checkpoint>(holders, visit);
  CHECK(visited == std::vector<std::string>{"owned", "lent", "chosen", "last"});
}

struct Wraps {
  std::string barrier(const std::string& name, auto& next) { return "(" + next(name + "!") + ")"; }
};
struct Replaces {
  std::string barrier(const std::string& name) { return "replaced " + name; }
};

TEST_CASE("a layer wraps the rest of a chain if it takes next, and replaces it otherwise", "[hooks]") {
  const auto call = [](auto... layers) {
    using Barrier = fulmen::calls::barrier;
    auto enter = [](auto& layer, auto&... all) { return internal::call_longest<Barrier, 1>(layer, all...); };
    auto fallback = [](const std::string& name) { return "default " + name; };
    const std::string name = "x";
    return internal::call_chain<Barrier>(std::tie(layers...), enter, fallback, name);
  };
  CHECK(call(None{}) == "default x");
  CHECK(call(Wraps{}, None{}, Wraps{}) == "((default x!!))");
  CHECK(call(Wraps{}, Replaces{}, Wraps{}) == "(replaced x!)");
}

}  // namespace

}  // namespace hooks_test
