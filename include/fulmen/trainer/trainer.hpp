#pragma once

#include <cstddef>
#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/run/options.hpp>
#include <fulmen/trainer/arguments.hpp>
#include <fulmen/trainer/run.hpp>

namespace fulmen {

// The default policies, which <fulmen/trainer.hpp> includes.
class Cpu;
struct SingleDevice;
struct Fp32;

namespace detail {

template <class A>
struct DefaultStrategy : std::type_identity<SingleDevice> {};
template <class A>
  requires requires { typename A::default_strategy; }
struct DefaultStrategy<A> : std::type_identity<typename A::default_strategy> {};

template <class A>
struct DefaultPrecision : std::type_identity<Fp32> {};
template <class A>
  requires requires { typename A::default_precision; }
struct DefaultPrecision<A> : std::type_identity<typename A::default_precision> {};

}  // namespace detail

/// Trains, validates, tests and predicts. It holds configuration and callbacks; the state of a run is in its `Run`.
/// Data is a `BatchSource`, a tuple of several for evaluation, or a data module; without it the module's hooks give it.
template <class A = Cpu, class S = typename detail::DefaultStrategy<A>::type,
          class P = typename detail::DefaultPrecision<A>::type, class... Callbacks>
class Trainer {
  static_assert(Accelerator<A>,
                "fulmen: the first argument of Trainer<Accelerator, Strategy, Precision> must be an accelerator, such "
                "as Cpu. One of your own needs `torch::Device device(int local_rank) const`.");
  static_assert(Strategy<S>,
                "fulmen: the second argument of Trainer<Accelerator, Strategy, Precision> must be a strategy, such as "
                "SingleDevice. One of your own needs `int global_rank() const` and `int world_size() const`.");
  static_assert(Precision<P>,
                "fulmen: the third argument of Trainer<Accelerator, Strategy, Precision> must be a precision, such as "
                "Fp32. One of your own needs `static constexpr torch::ScalarType compute_type`.");
  static_assert(!detail::RefusesType<A, P>,
                "fulmen: this accelerator cannot compute in this precision. Use its default, or another accelerator.");
  static_assert(compatible_v<A, S, P>,
                "fulmen: this accelerator, strategy and precision do not work together. Write Trainer<Accelerator> "
                "to get the accelerator's own strategy and precision, or change the accelerator.");
  static_assert(detail::audit<A, detail::role::policies>() && detail::audit<S, detail::role::policies>() &&
                detail::audit<P, detail::role::policies>());
  static_assert(detail::audit_local_rank<S>());
  static_assert(!((Accelerator<Callbacks> || Strategy<Callbacks> || Precision<Callbacks>) || ...),
                "fulmen: a policy is no callback. Name it in Trainer<Accelerator, Strategy, Precision>, and pass the "
                "object to the constructor.");
  static_assert((detail::audit<detail::CallbackIn<Callbacks>, detail::role::callbacks>() && ...));

 public:
  /// Checks the options. Pass policy objects where their defaults will not do.
  explicit Trainer(const TrainerOptions& options = {}, A accelerator = A(), S strategy = S(), P precision = P())
      : options_{options}, accelerator_{std::move(accelerator), std::move(strategy), std::move(precision)} {
    detail::validate(options);
  }
  template <class Misplaced, class... More>
    requires(!Accelerator<Misplaced> && !std::is_convertible_v<Misplaced, A>)
  Trainer(const TrainerOptions& options, const Misplaced& /*second*/, const More&... /*more*/) : Trainer(options) {
    static_assert(sizeof(Misplaced) == 0,
                  "fulmen: a Trainer takes its options, then its accelerator, strategy and precision in that order, "
                  "with {} for a default. Add callbacks with .with(...).");
  }

  /// A trainer that also owns these callbacks. `std::ref` lends one, and `std::optional` makes one a run-time choice.
  template <class... More>
  [[nodiscard("fulmen: with returns a new trainer, and it is that one which has the callbacks.")]] auto with(
      More&&... more) && {
    constexpr bool can_move = (std::is_move_constructible_v<std::decay_t<More>> && ...);
    constexpr bool can_take = (std::is_constructible_v<std::decay_t<More>, More> && ...);
    static_assert(can_move,
                  "fulmen: this callback can be neither copied nor moved. Give it a name, and lend it to the trainer "
                  "with .with(std::ref(callback)).");
    static_assert(!can_move || can_take,
                  "fulmen: this callback cannot be copied. Give it to the trainer with .with(std::move(callback)), or "
                  "lend it with .with(std::ref(callback)).");
    return Trainer<A, S, P, Callbacks..., std::decay_t<More>...>{
        std::tuple_cat(std::move(callbacks_), std::tuple<std::decay_t<More>...>{std::forward<More>(more)...}), options_,
        std::move(accelerator_)};
  }
  template <class... More>
  [[nodiscard("fulmen: with returns a new trainer, and it is that one which has the callbacks.")]] auto with(
      More&&... more) const& {
    static_assert(std::is_copy_constructible_v<Trainer>,
                  "fulmen: with copies a trainer that has a name, but a callback or policy of this one cannot be "
                  "copied. Write std::move(trainer).with(...), or lend that callback with std::ref.");
    return Trainer(*this).with(std::forward<More>(more)...);
  }

  /// The options, as they were given.
  [[nodiscard]] const TrainerOptions& options() const { return options_; }
  /// The accelerator, bound to its strategy and precision.
  [[nodiscard]] BoundAccelerator<A, S, P>& accelerator() { return accelerator_; }
  [[nodiscard]] const BoundAccelerator<A, S, P>& accelerator() const { return accelerator_; }
  /// The callbacks, as they were given to `with`.
  [[nodiscard]] std::tuple<Callbacks...>& callbacks() { return callbacks_; }
  [[nodiscard]] const std::tuple<Callbacks...>& callbacks() const { return callbacks_; }

  /// Begins a run whose loop the caller owns.
  template <class Model>
  [[nodiscard]] Run<Trainer, detail::ModuleIn<Model>> start(Model& model, RunOptions options = {}) & {
    static_assert(Run<Trainer, detail::ModuleIn<Model>>::audit_training());
    return {*this, detail::module_in(model), std::move(options)};
  }
  template <class Model>
  Run<Trainer, detail::ModuleIn<Model>> start(Model& /*model*/, const RunOptions& /*options*/ = {}) && {
    static_assert(sizeof(Model) == 0,
                  "fulmen: a run refers to its trainer, but this one is a temporary. Give it a name first.");
  }

  /// Trains, from the model's present weights or from `options.ckpt_path`.
  template <class Model, detail::DataArgument Training, detail::DataArgument Validation>
  FitResult fit(Model&& model, Training&& training, Validation&& validation, RunOptions options = {}) {
    static_assert(!std::is_base_of_v<torch::nn::Module, Model>,
                  "fulmen: the model is a temporary, so what it learns would be lost. Give it a name first.");
    auto run = open<Stage::fit>(model, training, std::move(options));
    run.fit(loaders_in(training), validation);
    return run.finish();
  }
  template <class Model, detail::DataArgument Data>
  FitResult fit(Model&& model, Data&& data, RunOptions options = {}) {
    return fit(std::forward<Model>(model), data, detail::Nothing{}, std::move(options));
  }
  template <class Model>
  FitResult fit(Model&& model, RunOptions options = {}) {
    return fit(std::forward<Model>(model), detail::Nothing{}, detail::Nothing{}, std::move(options));
  }

  /// Runs `validation_step` over the data, and returns the epoch values that were logged.
  template <class Model, detail::DataArgument Data>
  Metrics validate(Model&& model, Data&& data, RunOptions options = {}) {
    return evaluate<Stage::validate>(model, data, std::move(options));
  }
  template <class Model>
  Metrics validate(Model&& model, RunOptions options = {}) {
    return validate(model, detail::Nothing{}, std::move(options));
  }

  /// Runs `test_step` over the data, and returns the epoch values that were logged.
  template <class Model, detail::DataArgument Data>
  Metrics test(Model&& model, Data&& data, RunOptions options = {}) {
    return evaluate<Stage::test>(model, data, std::move(options));
  }
  template <class Model>
  Metrics test(Model&& model, RunOptions options = {}) {
    return test(model, detail::Nothing{}, std::move(options));
  }

  /// Runs `predict_step`, or `forward`, over the data, and returns a `std::vector` of the outputs, on the host.
  template <class Model, detail::DataArgument Data>
  auto predict(Model&& model, Data&& data, RunOptions options = {}) {
    return evaluate<Stage::predict>(model, data, std::move(options));
  }
  template <class Model>
  auto predict(Model&& model, RunOptions options = {}) {
    return predict(model, detail::Nothing{}, std::move(options));
  }

 private:
  template <class, class, class, class...>
  friend class Trainer;
  template <class, class, class>
  friend class Run;

  using CallbackTuple = std::tuple<Callbacks...>;

  Trainer(CallbackTuple callbacks, const TrainerOptions& options, BoundAccelerator<A, S, P> accelerator)
      : options_{options}, accelerator_{std::move(accelerator)}, callbacks_{std::move(callbacks)} {}

  template <Stage stage, class Model, class Data>
  auto open(Model& model, Data& data, RunOptions options) {
    constexpr detail::EntryPoint<stage> entry;
    auto& module = detail::module_in(model);
    if constexpr (detail::IsDataModule<Data>) {
      return Run<Trainer, detail::ModuleIn<Model>, Data>{entry, *this, module, data, std::move(options)};
    } else if constexpr (stage == Stage::fit) {
      return Run<Trainer, detail::ModuleIn<Model>>{entry, *this, module, {}, std::move(options), data};
    } else {
      return Run<Trainer, detail::ModuleIn<Model>>{entry, *this, module, {}, std::move(options)};
    }
  }

  template <class Data>
  static decltype(auto) loaders_in([[maybe_unused]] Data& data) {
    if constexpr (detail::IsDataModule<Data>) {
      return detail::Nothing{};
    } else {
      return data;
    }
  }

  template <Stage stage, class Model, class Data>
  auto evaluate(Model& model, Data& data, RunOptions options) {
    auto&& loaders = loaders_in(data);
    return open<stage>(model, data, std::move(options)).template evaluate_and_finish<stage>(loaders);
  }

  // Callbacks and policies have state, so two runs cannot share them.
  void occupy() {
    if (!std::exchange(running_.value, true)) return;
    detail::misconfigured(
        "[Trainer] is in a run already. Call validate, test or predict on that run, finish it "
        "first, or use a second trainer.");
  }
  void release() noexcept { running_.value = false; }

  TrainerOptions options_;
  BoundAccelerator<A, S, P> accelerator_;
  CallbackTuple callbacks_;
  detail::NotCopied<bool> running_;
};

namespace detail {

template <class T, std::size_t N, std::size_t from, class Trainer>
auto& find_callback(Trainer& trainer) {
  using Holders = std::remove_cvref_t<decltype(trainer.callbacks())>;
  static_assert(from < std::tuple_size_v<Holders>,
                "fulmen: the trainer has no such callback. Add it with .with(...), and use the trainer that returns.");
  if constexpr (from >= std::tuple_size_v<Holders>) {
    return trainer;  // ends the search, which a compiler would carry on after the error
  } else if constexpr (!std::is_same_v<CallbackIn<std::tuple_element_t<from, Holders>>, T>) {
    return find_callback<T, N, from + 1>(trainer);
  } else if constexpr (N > 0) {
    return find_callback<T, N - 1, from + 1>(trainer);
  } else if constexpr (Specializes<std::tuple_element_t<from, Holders>, std::reference_wrapper>) {
    return std::get<from>(trainer.callbacks()).get();
  } else {
    return std::get<from>(trainer.callbacks());
  }
}

}  // namespace detail

/// The trainer's `N`-th callback of type `T`. One that was given as a `std::optional` comes back as an optional.
template <class T, std::size_t N = 0, class Trainer>
[[nodiscard]] auto& callback(Trainer& trainer) {
  return detail::find_callback<T, N, 0>(trainer);
}

}  // namespace fulmen
