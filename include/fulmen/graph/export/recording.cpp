#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/export/recording.hpp>
#include <fulmen/graph/trace/recorder.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail::graph {

static Tensors copies_of(Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.clone();
  return tensors;
}

/// Whether each `equal` on a path is one of those with which LibTorch's `MultiheadAttention` chooses among ways to
/// compute the same projections. Only there can a foreseen answer do no harm.
static bool are_questions_of_attention(const Path& path) {
  const auto is = [&](std::size_t i, const char* name) { return i < path.size() && path[i]->is(name); };
  const auto side = [&](std::size_t i, std::size_t which) { return path[i]->arguments[which].tensors; };
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (!is(i, "equal")) continue;
    if (!is(i + 1, "equal") || side(i, 1) != side(i + 1, 0)) return false;
    ++i;
    if (is(i + 1, "equal") && side(i, 0) == side(i + 1, 0) && side(i, 1) == side(i + 1, 1)) ++i;  // asked again
    if (!is(i + 1, "t") && !is(i + 1, "slice")) return false;
  }
  return true;
}

Recording::Recording(StandIns& stand_ins, RecordingOptions options)
    : stand_ins_{stand_ins},
      options_{std::move(options)},
      recorder_{std::make_unique<Recorder>(
          RecorderOptions{.rewrite = [this](const CaughtCall& caught) { return rewrite(caught); }})} {
  recorder_->learner().recurrence = options_.recurrence;
}

Recording::~Recording() { end(); }

void Recording::run(const Forward& forward, const Tensors& inputs, const Path* known) {
  end();
  if (is_catching_calls()) refuse("it is called within a recorded step");
  if (register_with_libtorch() == nullptr) refuse("{}", cannot_register);
  const c10::AutoGradMode gradients{options_.trains};
  inputs_ = inputs;
  std::vector<const at::Tensor*> batch;
  for (const at::Tensor& input : inputs_) batch.push_back(&input);
  recorder_->step().inputs.begin(batch);
  recorder_->begin({&known, known != nullptr ? 1U : 0U}, /*may_learn=*/known == nullptr);
  Tensors outputs = [&] {
    const CatchingCalls listening = recorder_->listen();
    return copies_of(forward(copies_of(inputs_)));  // placeholders, so that views of them are followed too
  }();
  if (outputs.empty()) refuse("the function returns no tensor");
  std::ranges::move(std::exchange(buffer_copies_, {}), std::back_inserter(outputs));
  ending_ = {.has_loss = options_.trains};
  for (const at::Tensor& output : outputs) {
    const Placeholder* placeholder = recorder_->placeholder_behind(output);
    if (placeholder == nullptr) refuse("a result depends on no input");
    ending_.outputs.push_back(placeholder->handle());
  }
  recorder_->end(ending_);
  require_pure();
}

Graph Recording::graph() { return recorder_->learner().trace_ending(ending_); }
const PendingStep& Recording::step() const { return recorder_->step(); }
Symbols& Recording::symbols() { return recorder_->learner().symbols; }

const Input& Recording::weight(std::size_t index) const {
  const Input& input = step().inputs.all()[index];
  if (looks_ruined(input.tensor)) refuse("its weight of shape {} is not finite", input.tensor.sizes().vec());
  return input;
}

void Recording::end() noexcept {
  buffer_copies_.clear();
  written_.clear();
  recorder_->abandon();
}

void Recording::require_pure() const {
  if (!are_questions_of_attention(step().path)) refuse("aten::equal hands a tensor's value to the host");
  for (const auto& call : step().path) {
    if (call->generator || (!options_.trains && !call->draws.empty()))
      refuse("{} draws random numbers. Call eval() on the module, or take the noise as an input", name_of(*call->op));
  }
  if (!ending_.held.empty())
    refuse("the function keeps a tensor for its next call. Take the state as an input, and return the next");
}

void Recording::copy_written_buffers(const CaughtCall& caught) {
  const Traits& traits = recorder_->learner().traits[caught.op];
  for_each_tensor_at(traits.written_by(caught.arguments), caught.arguments, [&](const at::Tensor& tensor) {
    const auto is_it = [&](const at::Tensor& buffer) { return buffer.is_same(tensor); };
    if (std::ranges::none_of(options_.buffers, is_it) || std::ranges::any_of(written_, is_it)) return;
    buffer_copies_.push_back(tensor.clone());
    written_.push_back(tensor);
  });
}

at::Tensor Recording::stand_in_for(const at::Tensor& tensor) {
  const auto found = std::ranges::find_if(written_, [&](const at::Tensor& buffer) { return buffer.is_same(tensor); });
  return found != written_.end() ? buffer_copies_[static_cast<std::size_t>(found - written_.begin())]
                                 : stand_ins_[tensor];
}

bool Recording::rewrite(const CaughtCall& caught) {
  copy_written_buffers(caught);
  bool is_changed = false;
  Tensors tensors;
  Arguments arguments = describe(caught.arguments, [&](const at::Tensor& tensor) {
    is_changed |= !tensors.emplace_back(stand_in_for(tensor)).is_same(tensor);
    return tensors.size() - 1;
  });
  for (Argument& argument : arguments) {
    if (!argument.value.isDevice() || argument.value.toDevice().is_cpu()) continue;
    argument.value = c10::Device{c10::kCPU};
    is_changed = true;
  }
  if (!is_changed && !stand_ins_.opened.contains(caught.op)) return false;
  c10::Stack stack;
  push(arguments, stack, [&](std::size_t i) { return tensors[i]; });
  is_changed ? caught.op.callBoxed(stack)
             : caught.op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
  caught.drop_arguments();
  std::ranges::move(stack, std::back_inserter(caught.stack));
  return true;
}

}  // namespace fulmen::detail::graph
