#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <c10/core/InferenceMode.h>

#include <fulmen/export/c.hpp>
#include <fulmen/export/signature.hpp>
#include <fulmen/graph/export/outline.hpp>
#include <fulmen/graph/export/ports.hpp>

namespace fulmen::detail {

void write_c(const std::filesystem::path& path, const ExportCOptions& options, const graph::Forward& forward,
             const graph::Tensors& examples) try {
  using namespace graph;
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  c::Files files{path};
  StandIns stand_ins;
  const std::vector<std::string> inputs = port_names(options.inputs, "input", examples.size());
  const Tensors arguments = inputs_like(examples);
  std::vector<c::CallerArray> outside;
  outside.reserve(inputs.size());
  for (const std::string& name : inputs) outside.push_back({name, arguments[outside.size()]});
  if (options.learner) {
    if (options.learner->name == files.name()) refuse("it has the name of its learner. Choose another");
    for (const auto& [member, tensor] : options.learner->weights) {
      stand_ins.make_contiguous(tensor);
      outside.push_back({"weights->" + member, stand_ins[tensor]});
    }
  }

  Recording recording{stand_ins, {}};
  run_repeatably(recording, forward, arguments);
  c::Program program{recording.graph(), recording, files, outside, "return 1;"};
  const std::vector<std::string> outputs = port_names(options.outputs, "output", program.graph.outputs.size());
  require_distinct(inputs, outputs);
  for (const std::vector<std::string>* names : {&inputs, &outputs}) {
    for (const std::string& name : *names) {
      if (name.starts_with(files.name() + '_'))
        refuse("'{}' cannot name a parameter, since the files' own names begin so. Choose another", printable(name));
    }
  }
  c::Ports ports;
  if (options.learner) {
    if (std::ranges::none_of(std::span{outside}.subspan(inputs.size()), &c::CallerArray::is_used))
      refuse("it uses none of the weights that {} trains. Call the very module that was exported",
             options.learner->name);
    files.includes = fmt::format("\n#include \"{}.h\"\n", options.learner->name);
    ports.parameters = fmt::format(", const {}_weights* weights", options.learner->name);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) ports.add(inputs[i], View::of(arguments[i]), /*is_input=*/true);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    ports.add(outputs[i], program.graph.outputs[i], /*is_input=*/false);
    program.copy_out(outputs[i], program.graph.outputs[i]);
  }

  const std::string signature = fmt::format("int $_run($_work* work{})", ports.parameters);
  files.declarations = fmt::format(
      R"({}{}/* Returns 0, or 1 if an index is out of range. The outputs are written last, so they may be the inputs' arrays.
   Each thread needs a $_work of its own. */
{};
)",
      program.scratch.declaration(), ports.sizes(), signature);
  const bool has_work = program.code.text.find("work->") != std::string::npos;
  files.definitions = fmt::format("{} {{\n{}{}{}  return 0;\n}}\n", signature, has_work ? "" : "  (void)work;\n",
                                  c::unused_among(std::span{outside}.first(inputs.size())), program.code.text);
  files.write("a function and its weights.");
} catch (const graph::Unrecordable& error) {
  misconfigured("[export_c] the function cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace fulmen::detail
