#include <cstring>
#include <utility>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/replayer.hpp>

namespace fulmen::detail::graph {

Engine::Engine(const EngineOptions& options) : replayer_{std::make_unique<Replayer>(options)} {}
Engine::~Engine() = default;

bool Engine::is_exact() const { return replayer_->is_exact(); }
std::size_t Engine::slot() const { return replayer_->slot_number(); }
const std::string& Engine::failure() const { return replayer_->slot().failure(); }
bool Engine::is_discouraged() const { return replayer_->slot().is_discouraged(); }
std::vector<std::string> Engine::explanations() const { return replayer_->explanations(); }

bool Engine::wants(std::span<const at::Tensor* const> batch, std::size_t slot) { return replayer_->wants(batch, slot); }
void Engine::listen_during(c10::function_ref<void()> code) { replayer_->follow(code); }
Execution Engine::forward(std::span<at::Tensor* const> results, at::Tensor* loss) {
  return replayer_->forward(results, loss);
}
Execution Engine::evaluate(std::span<at::Tensor* const> results) { return replayer_->evaluate(results); }
Execution Engine::pause(std::span<at::Tensor* const> results, at::Tensor* loss, bool keeps_graph) {
  return replayer_->pause(results, loss, keeps_graph);
}
bool Engine::resume(std::size_t slot) { return replayer_->resume(slot); }
void Engine::give_up(std::string reason) { replayer_->give_up(std::move(reason)); }

bool Engine::parameters_have_hooks() const { return replayer_->parameters_have_hooks(); }
Update* Engine::update_for(const at::Tensor& parameter) { return replayer_->update_for(parameter); }
bool Engine::backward(const at::Tensor& seed, bool checks) { return replayer_->backward(seed, checks); }

bool calls_are_caught() { return is_catching_calls(); }

bool has_hooks(const at::Tensor& leaf) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(leaf);
  return meta != nullptr && (!meta->hooks_.empty() || meta->post_acc_grad_hooks_ != nullptr);
}

bool can_update(const at::Tensor& parameter, const at::Tensor& gradient) {
  return cpu::are_alike_rows(parameter, gradient);
}

double sum_of_squares(const at::Tensor& gradient) {
  const QuietFloats quiet;
  return cpu::kernels_for(gradient.scalar_type()).sum_of_squares(cpu::row_of(gradient).data, gradient.numel());
}

void apply_update(Update& update, const at::Tensor& gradient) { cpu::update_now(update, gradient); }

bool may_overlap(const at::Tensor& target, const at::Tensor& result) {
  return is_catching_calls() || !is_plain(result) ||
         (is_plain(target) && Extent::of(target).overlaps(Extent::of(result)));
}

void overwrite(const at::Tensor& target, const at::Tensor& result) {
  const auto is_bytes = [](const at::Tensor& each) { return each.is_cpu() && is_plain(each) && each.is_contiguous(); };
  if (calls_are_caught() || !is_bytes(target) || !is_bytes(result) || target.numel() == 0) {
    const c10::NoGradGuard no_grad;
    target.copy_(result);
    return;
  }
  std::memmove(target.mutable_data_ptr(), result.const_data_ptr(), result.nbytes());
  if (!target.is_inference()) target.unsafeGetTensorImpl()->bump_version();
}

}  // namespace fulmen::detail::graph
