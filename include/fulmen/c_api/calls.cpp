#include <cmath>
#include <exception>
#include <memory>
#include <string>

#include <fulmen/c_api/arrays.hpp>
#include <fulmen/c_api/ready_made.hpp>
#include <fulmen/export/c.hpp>
#include <fulmen/graph/backends/onnx/export.hpp>
#include <fulmen/graph/backends/runtime/quiet_floats.hpp>
#include <fulmen/policies/compiled/function.hpp>
#include <fulmen/tensor/guards.hpp>
#include <fulmen/weights/weights_file.hpp>

namespace fulmen::detail {

namespace {

thread_local std::string latest_error;

/// Runs the body of a call, and turns an exception into a status and a message. Floating-point traps are off meanwhile:
/// a simulator may have them on, and LibTorch's vector code raises them on lanes that it then drops.
int status_of(std::string_view call, const auto& action) noexcept {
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

const char* required_text(const char* text, std::string_view name) {
  if (text == nullptr || *text == '\0') misconfigured("`{}` is a null pointer, or empty.", name);
  return text;
}

}  // namespace

/// A run that takes the caller's arrays, and can also predict and export.
class ArrayRun {
 public:
  ErasedRun run;

  explicit ArrayRun(ErasedRun erased) : run{std::move(erased)}, compiled_{compile(run.forward)} {
    for (const at::Tensor& parameter : run.module->parameters())
      float_type_ = parameter.scalar_type() == c10::kDouble ? c10::kDouble : float_type_;
  }

  /// If one rank refuses its batch, all do, so that they stay in step.
  ArrayBatch batch(const DLTensor* inputs, const DLTensor* targets) {
    try {
      batch_ = {borrowed(inputs, "inputs", float_type_, std::get<0>(batch_)),
                borrowed(targets, "targets", float_type_, std::get<1>(batch_))};
      if (run.check) run.check(batch_);
    } catch (...) {
      run.on_any_rank(true);
      throw;
    }
    if (run.on_any_rank(false)) misconfigured("another rank's arrays are wrong, so no rank has taken the batch.");
    return batch_;
  }

  void predict(const DLTensor* inputs, const DLTensor* outputs) {
    const at::Tensor x = borrowed(inputs, "inputs", float_type_);
    const at::Tensor target = borrowed(outputs, "outputs", float_type_);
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
    const at::Tensor x = borrowed(example, "example", float_type_);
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
  c10::ScalarType float_type_ = c10::kFloat;
  ArrayBatch batch_;  // the latest, whose memory may be gone
};

}  // namespace fulmen::detail

struct fulmen_trainer {
  std::unique_ptr<fulmen::detail::ArrayRun> live;  // null once it has finished
};

namespace fulmen::detail {

namespace {

int with_run(fulmen_trainer* trainer, std::string_view call, const auto& action) noexcept {
  return status_of(call, [&] {
    if (trainer == nullptr) misconfigured("the trainer is a null pointer: it was never created, or has finished.");
    if (!trainer->live) misconfigured("the trainer has finished. Create it again to go on.");
    action(*trainer->live);
  });
}

}  // namespace

int create_handle_from(fulmen_trainer** handle, c10::function_ref<ErasedRun()> make) noexcept {
  return status_of("fulmen_create", [&] {
    if (handle == nullptr) misconfigured("`trainer` is a null pointer. Pass the address of your pointer.");
    *handle = nullptr;
    *handle = std::make_unique<fulmen_trainer>(fulmen_trainer{std::make_unique<ArrayRun>(make())}).release();
  });
}

extern "C" {

int fulmen_create(const char* config, fulmen_trainer** trainer) {
  return create_handle_from(trainer, [&] { return ready_made_run(config, Compiled{}); });
}

int fulmen_step(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss) {
  return with_run(trainer, "fulmen_step", [&](ArrayRun& self) {
    const at::Tensor own = self.run.step(self.batch(inputs, targets));
    if (loss != nullptr) *loss = own.defined() ? own.item<double>() : std::nan("");
  });
}

int fulmen_validate(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss) {
  return with_run(trainer, "fulmen_validate", [&](ArrayRun& self) {
    if (!self.run.validate) misconfigured("the module has no validation_step.");
    const Metrics metrics = self.run.validate(self.batch(inputs, targets));
    if (loss != nullptr) *loss = metrics.contains("val_loss") ? metrics.at("val_loss") : std::nan("");
  });
}

int fulmen_predict(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* outputs) {
  return with_run(trainer, "fulmen_predict", [&](ArrayRun& self) { self.predict(inputs, outputs); });
}

int fulmen_log(fulmen_trainer* trainer, const char* name, double value) {
  return with_run(trainer, "fulmen_log",
                  [&](ArrayRun& self) { self.run.context->log(required_text(name, "name"), value); });
}

int fulmen_save(fulmen_trainer* trainer, const char* path) {
  return with_run(trainer, "fulmen_save", [&](ArrayRun& self) { self.run.save(required_text(path, "path")); });
}

int fulmen_export(fulmen_trainer* trainer, const char* path, const DLTensor* example) {
  return with_run(trainer, "fulmen_export", [&](ArrayRun& self) { self.write(required_text(path, "path"), example); });
}

int fulmen_progress(fulmen_trainer* trainer, int64_t* global_step, int* should_stop) {
  return with_run(trainer, "fulmen_progress", [&](ArrayRun& self) {
    if (global_step != nullptr) *global_step = self.run.context->global_step();
    if (should_stop != nullptr) *should_stop = self.run.should_stop() ? 1 : 0;
  });
}

int fulmen_finish(fulmen_trainer* trainer) {
  return with_run(trainer, "fulmen_finish", [&](ArrayRun& self) {
    self.run.finish();
    trainer->live.reset();
  });
}

void fulmen_destroy(fulmen_trainer* trainer) {
  const graph::QuietFloats quiet;
  delete trainer;
}

const char* fulmen_error() { return latest_error.c_str(); }
}

}  // namespace fulmen::detail
