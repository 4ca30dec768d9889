#include <cmath>
#include <exception>
#include <string>

#include <fulmen/c_api/arrays.hpp>
#include <fulmen/c_api/handle.hpp>
#include <fulmen/export/c.hpp>
#include <fulmen/graph/backends/onnx/export.hpp>
#include <fulmen/graph/backends/runtime/quiet_floats.hpp>
#include <fulmen/policies/compiled/function.hpp>
#include <fulmen/tensor/guards.hpp>
#include <fulmen/weights/weights_file.hpp>

namespace fulmen::detail {

namespace {

thread_local std::string latest_error;

/// A simulator may have floating-point traps on, and LibTorch's vector code raises them on lanes that it then drops.
int reported(std::string_view call, const auto& action) noexcept {
  const auto fail = [&](fulmen_status status, std::string_view message) {
    latest_error = fmt::format("{}: {}", call, message);
    return status;
  };
  const graph::QuietFloats quiet;
  try {
    action();
    return FULMEN_OK;
  } catch (const MisconfigurationError& error) {
    return fail(FULMEN_MISCONFIGURED, error.what());
  } catch (const IoError& error) {
    return fail(FULMEN_IO_ERROR, error.what());
  } catch (const c10::Error& error) {
    return fail(FULMEN_FAILED, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return fail(FULMEN_FAILED, error.what());
  } catch (...) {
    return fail(FULMEN_FAILED, "the module has thrown something that is no std::exception");
  }
}

const char* given(const char* text, std::string_view name) {
  if (text == nullptr || *text == '\0') misconfigured("`{}` is a null pointer, or empty.", name);
  return text;
}

class Host {
 public:
  HostedRun run;

  explicit Host(HostedRun hosted) : run{std::move(hosted)}, compiled_{compile(run.forward)} {
    for (const at::Tensor& parameter : run.module->parameters())
      real_ = parameter.scalar_type() == c10::kDouble ? c10::kDouble : real_;
  }

  /// If one rank refuses its batch, all do, so that they stay in step.
  HostBatch batch(const DLTensor* inputs, const DLTensor* targets) {
    try {
      batch_ = {borrowed(inputs, "inputs", real_, std::get<0>(batch_)),
                borrowed(targets, "targets", real_, std::get<1>(batch_))};
      if (run.check) run.check(batch_);
    } catch (...) {
      run.on_any_rank(true);
      throw;
    }
    if (run.on_any_rank(false)) misconfigured("another rank's arrays are wrong, so no rank has taken the batch.");
    return batch_;
  }

  void predict(const DLTensor* inputs, const DLTensor* outputs) {
    const at::Tensor x = borrowed(inputs, "inputs", real_);
    const at::Tensor target = borrowed(outputs, "outputs", real_);
    const EvalMode eval{*run.module};
    const at::Tensor result = tried_on(x.to(run.context->device()), compiled_);
    if (result.sizes() != target.sizes() || result.is_floating_point() != target.is_floating_point()) {
      misconfigured("`outputs` must be {} with the shape {}, but it is {} with {}.",
                    c10::toString(result.scalar_type()), result.sizes().vec(), c10::toString(target.scalar_type()),
                    target.sizes().vec());
    }
    target.copy_(result);
  }

  void write(const std::filesystem::path& path, const DLTensor* example) const {
    const std::filesystem::path kind = path.extension();
    const bool has_weights = kind == ".safetensors" || kind == ".pt";
    if (!has_weights && kind != ".c" && kind != ".onnx")
      misconfigured("'{}' must end in .safetensors, .pt, .c or .onnx.", printable(path.string()));
    if (!run.context->is_global_zero()) return;
    if (has_weights) return save_weights(*run.module, path);  // NOLINT(*-void-value)
    const at::Tensor x = borrowed(example, "example", real_);
    const EvalMode eval{*run.module};
    if (kind == ".c") return export_c(path.parent_path() / path.stem(), run.forward, x);  // NOLINT(*-void-value)
#ifdef FULMEN_C_ONNX
    try {
      export_onnx(path, run.forward, x);
    } catch (const MisconfigurationError&) {  // as a model does that Python has exported for one number of rows
      export_onnx(path, {}, run.forward, x);
    }
#else
    misconfigured("this build has no ONNX. Install its library, and build fulmen again.");
#endif
  }

 private:
  decltype(compile(run.forward)) compiled_;
  c10::ScalarType real_ = c10::kFloat;
  HostBatch batch_;  // the latest, whose memory may be gone
};

}  // namespace

}  // namespace fulmen::detail

struct fulmen_trainer {
  std::shared_ptr<void> host;  // null once it has finished
};

namespace fulmen::detail {

namespace {

int with(fulmen_trainer* trainer, std::string_view call, const auto& action) noexcept {
  return reported(call, [&] {
    if (trainer == nullptr) misconfigured("the trainer is a null pointer: it was never created, or has finished.");
    if (!trainer->host) misconfigured("the trainer has finished. Create it again to go on.");
    action(*static_cast<Host*>(trainer->host.get()));
  });
}

}  // namespace

int create_hosted(fulmen_trainer** handle, c10::function_ref<HostedRun()> make) noexcept {
  return reported("fulmen_create", [&] {
    if (handle == nullptr) misconfigured("`trainer` is a null pointer. Pass the address of your pointer.");
    *handle = nullptr;
    *handle = std::make_unique<fulmen_trainer>(fulmen_trainer{std::make_shared<Host>(make())}).release();
  });
}

extern "C" {

int fulmen_step(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss) {
  return with(trainer, "fulmen_step", [&](Host& host) {
    const at::Tensor own = host.run.step(host.batch(inputs, targets));
    if (loss != nullptr) *loss = own.defined() ? own.item<double>() : std::nan("");
  });
}

int fulmen_validate(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss) {
  return with(trainer, "fulmen_validate", [&](Host& host) {
    if (!host.run.validate) misconfigured("the module has no validation_step.");
    const Metrics metrics = host.run.validate(host.batch(inputs, targets));
    if (loss != nullptr) *loss = metrics.contains("val_loss") ? metrics.at("val_loss") : std::nan("");
  });
}

int fulmen_predict(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* outputs) {
  return with(trainer, "fulmen_predict", [&](Host& host) { host.predict(inputs, outputs); });
}

int fulmen_log(fulmen_trainer* trainer, const char* name, double value) {
  return with(trainer, "fulmen_log", [&](Host& host) { host.run.context->log(given(name, "name"), value); });
}

int fulmen_save(fulmen_trainer* trainer, const char* path) {
  return with(trainer, "fulmen_save", [&](Host& host) { host.run.save(given(path, "path")); });
}

int fulmen_export(fulmen_trainer* trainer, const char* path, const DLTensor* example) {
  return with(trainer, "fulmen_export", [&](Host& host) { host.write(given(path, "path"), example); });
}

int fulmen_progress(fulmen_trainer* trainer, int64_t* global_step, int* should_stop) {
  return with(trainer, "fulmen_progress", [&](Host& host) {
    if (global_step != nullptr) *global_step = host.run.context->global_step();
    if (should_stop != nullptr) *should_stop = host.run.should_stop() ? 1 : 0;
  });
}

int fulmen_finish(fulmen_trainer* trainer) {
  return with(trainer, "fulmen_finish", [&](Host& host) {
    host.run.finish();
    trainer->host.reset();
  });
}

void fulmen_destroy(fulmen_trainer* trainer) {
  const graph::QuietFloats quiet;
  delete trainer;
}

const char* fulmen_error() { return latest_error.c_str(); }
}

}  // namespace fulmen::detail
