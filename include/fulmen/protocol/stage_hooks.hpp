#pragma once

#include <string_view>

#include <fulmen/protocol/tags.hpp>
#include <fulmen/run/options.hpp>
#include <fulmen/run/stage.hpp>

namespace fulmen::detail {

/// The hooks, calls and limit of each kind of loop, so that one loop can serve them all.
template <Stage stage>
struct StageHooks;

template <>
struct StageHooks<Stage::fit> {
  using dataloader = hooks::train_dataloader;
  using step = hooks::training_step;
  using step_end = hooks::training_step_end;
  using step_call = calls::training_step;
  using step_end_call = calls::training_step_end;
  using context_call = calls::train_step_context;
  static constexpr auto limit = &TrainerOptions::limit_train_batches;
  static constexpr std::string_view limit_name = "limit_train_batches";
  static constexpr std::string_view noun = "training";
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define FULMEN_DETAIL_EVALUATION(name, short_name)                                \
  using dataloader = hooks::short_name##_dataloader;                              \
  using start = hooks::on_##name##_start;                                         \
  using epoch_start = hooks::on_##name##_epoch_start;                             \
  using batch_start = hooks::on_##name##_batch_start;                             \
  using step = hooks::name##_step;                                                \
  using batch_end = hooks::on_##name##_batch_end;                                 \
  using epoch_end = hooks::on_##name##_epoch_end;                                 \
  using end = hooks::on_##name##_end;                                             \
  using step_call = calls::name##_step;                                           \
  using context_call = calls::short_name##_step_context;                          \
  static constexpr auto limit = &TrainerOptions::limit_##short_name##_batches;    \
  static constexpr std::string_view limit_name = "limit_" #short_name "_batches"; \
  static constexpr std::string_view noun = #name;
// NOLINTEND(bugprone-macro-parentheses)

template <>
struct StageHooks<Stage::validate> {
  FULMEN_DETAIL_EVALUATION(validation, val)
  using step_end = hooks::validation_step_end;
  using step_end_call = calls::validation_step_end;
  using outputs_end = hooks::validation_epoch_end;
};

template <>
struct StageHooks<Stage::test> {
  FULMEN_DETAIL_EVALUATION(test, test)
  using step_end = hooks::test_step_end;
  using step_end_call = calls::test_step_end;
  using outputs_end = hooks::test_epoch_end;
};

template <>
struct StageHooks<Stage::predict> {
  FULMEN_DETAIL_EVALUATION(predict, predict)
};

#undef FULMEN_DETAIL_EVALUATION

}  // namespace fulmen::detail
