#include <c10/core/InferenceMode.h>

#include <fulmen/export/learner.hpp>

namespace fulmen::detail {

ExportedLearner write_training_c(const std::filesystem::path& path, const ExportedStep& step) try {
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  const auto put_back = c10::make_scope_exit(
      [before = graph::GeneratorState{at::detail::getDefaultCPUGenerator()}]() mutable { before.restore(); });
  return graph::c::LearnerWriter{path, step}.result;
} catch (const graph::Unrecordable& error) {
  misconfigured("[export_training_c] the step cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace fulmen::detail
