#include <system_error>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/memory.hpp>
#include <fulmen/policies/ipu/host/report.hpp>

namespace fulmen::detail::ipu {

void Report::make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw IoError{folder, fmt::format("cannot create autoreport_dir: {}", error.message())};
}

void Report::add(const std::string& name, const Usage& usage, const Options& options, bool training) {
  if (usage.calls == 0) return;
  models_[name] = {{"model_name", options.to_dict().value("model_name", training ? "training" : "inference")},
                   {"calls", usage.calls},
                   {"micro_batches", usage.micro_batches},
                   {"updates", usage.updates},
                   {"seconds", {{"total", usage.seconds}, {"slowest_call", usage.slowest_call_seconds}}},
                   {"bytes",
                    {{"parameters_per_replica", usage.parameter_bytes},
                     {"buffers_per_replica", usage.buffer_bytes},
                     {"inputs_per_call", usage.input_bytes},
                     {"outputs_per_call", usage.output_bytes}}},
                   {"options", options.to_dict()}};
}

void Report::write(const std::filesystem::path& folder, std::string_view runtime) const {
  const Json report{{"about", fmt::format("Measured on {}. This is JSON, not a Poplar profile: PopVision cannot open "
                                          "it, and its figures do not predict an IPU's.",
                                          runtime)},
                    {"process_peak_resident_bytes", peak_resident_bytes()},
                    {"stages", models_}};
  write_text_file(folder / "profile.pop", report.dump(2) + '\n');
}

}  // namespace fulmen::detail::ipu
