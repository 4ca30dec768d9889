#pragma once

// Every name that fulmen looks for in users' classes is declared here, once.

// clang-format off

// HOOK(name, who may define it, what log() does inside it, required arguments, arguments)
#define FULMEN_DETAIL_STAGE_HOOKS(HOOK, stage, around, inside)                                               \
  HOOK(on_##stage##_start,       observers, around,    0, "")                                                \
  HOOK(on_##stage##_end,         observers, forbidden, 0, "")                                                \
  HOOK(on_##stage##_epoch_start, observers, around,    0, "")                                                \
  HOOK(on_##stage##_epoch_end,   observers, around,    0, "")                                                \
  HOOK(on_##stage##_batch_start, observers, inside,    0, "batch, batch_idx, dataloader_idx")                \
  HOOK(on_##stage##_batch_end,   observers, inside,    0, "output, batch, batch_idx, dataloader_idx")

#define FULMEN_DETAIL_HOOKS(HOOK)                                                                            \
  HOOK(training_step,               steppers,  step,      1, "batch, batch_idx, optimizer_idx")              \
  HOOK(validation_step,             steppers,  batch,     1, "batch, batch_idx, dataloader_idx")             \
  HOOK(test_step,                   steppers,  batch,     1, "batch, batch_idx, dataloader_idx")             \
  HOOK(predict_step,                steppers,  forbidden, 1, "batch, batch_idx, dataloader_idx")             \
  HOOK(training_step_end,           steppers,  step,      1, "output")                                       \
  HOOK(validation_step_end,         steppers,  batch,     1, "output")                                       \
  HOOK(test_step_end,               steppers,  batch,     1, "output")                                       \
  HOOK(training_epoch_end,          modules,   epoch,     1, "outputs")                                      \
  HOOK(validation_epoch_end,        modules,   epoch,     1, "outputs")                                      \
  HOOK(test_epoch_end,              modules,   epoch,     1, "outputs")                                      \
  HOOK(configure_optimizers,        modules,   forbidden, 0, "")                                             \
  HOOK(prepare_data,                providers, forbidden, 0, "")                                             \
  HOOK(train_dataloader,            providers, forbidden, 0, "")                                             \
  HOOK(val_dataloader,              providers, forbidden, 0, "")                                             \
  HOOK(test_dataloader,             providers, forbidden, 0, "")                                             \
  HOOK(predict_dataloader,          providers, forbidden, 0, "")                                             \
  HOOK(on_before_batch_transfer,    providers, forbidden, 1, "batch")                                        \
  HOOK(transfer_batch_to_device,    providers, forbidden, 2, "batch, device")                                \
  HOOK(on_after_batch_transfer,     providers, forbidden, 1, "batch")                                        \
  HOOK(setup,                       everyone,  forbidden, 0, "stage")                                        \
  HOOK(teardown,                    everyone,  forbidden, 0, "stage")                                        \
  HOOK(on_fit_start,                observers, forbidden, 0, "")                                             \
  HOOK(on_fit_end,                  observers, forbidden, 0, "")                                             \
  HOOK(on_sanity_check_start,       observers, forbidden, 0, "")                                             \
  HOOK(on_sanity_check_end,         observers, forbidden, 0, "")                                             \
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, train,      epoch,     step)                                               \
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, validation, epoch,     batch)                                              \
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, test,       epoch,     batch)                                              \
  FULMEN_DETAIL_STAGE_HOOKS(HOOK, predict,    forbidden, forbidden)                                          \
  HOOK(on_before_zero_grad,         observers, step,      0, "optimizer")                                    \
  HOOK(on_before_backward,          observers, step,      0, "loss")                                         \
  HOOK(on_after_backward,           observers, step,      0, "")                                             \
  HOOK(on_before_optimizer_step,    observers, step,      0, "optimizer, optimizer_idx")                     \
  HOOK(backward,                    steppers,  step,      1, "loss, optimizer, optimizer_idx")               \
  HOOK(optimizer_step,              steppers,  step,      2, "optimizer, closure, optimizer_idx")            \
  HOOK(optimizer_zero_grad,         modules,   step,      1, "optimizer, optimizer_idx")                     \
  HOOK(configure_gradient_clipping, modules,   step,      2, "optimizer, clipping, optimizer_idx")           \
  HOOK(log_grad_norm,               modules,   step,      1, "norms")                                        \
  HOOK(on_save_checkpoint,          observers, forbidden, 1, "checkpoint")                                   \
  HOOK(on_load_checkpoint,          observers, forbidden, 1, "checkpoint")                                   \
  HOOK(state_dict,                  everyone,  forbidden, 0, "")                                             \
  HOOK(load_state_dict,             everyone,  forbidden, 1, "state")                                        \
  HOOK(on_exception,                observers, forbidden, 0, "exception")                                    \
  HOOK(on_log_metrics,              callbacks, forbidden, 1, "metrics, step")                                \
  HOOK(on_log_between_steps,        callbacks, forbidden, 1, "metrics")                                      \
  HOOK(on_span,                     callbacks, forbidden, 1, "span")

// CALL(name, arguments): what the accelerator forwards to the policies, which may take it over.
#define FULMEN_DETAIL_CALLS(CALL)                                                                            \
  CALL(connect,             "context[, module, optimizers]")                                                 \
  CALL(convert_module,      "run, module[, next]")                                                           \
  CALL(pre_dispatch,        "run[, next]")                                                                   \
  CALL(dispatch,            "run[, next]")                                                                   \
  CALL(post_training,       "run[, next]")                                                                   \
  CALL(post_dispatch,       "run[, next]")                                                                   \
  CALL(results,             "run, results[, next]")                                                          \
  CALL(prepare_dataloader,  "run, source, stage[, next]")                                                    \
  CALL(convert_input,       "run, batch[, next]")                                                            \
  CALL(batch_to_device,     "run, batch[, next]")                                                            \
  CALL(training_step,       "run, module, batch[, next]")                                                    \
  CALL(validation_step,     "run, module, batch[, next]")                                                    \
  CALL(test_step,           "run, module, batch[, next]")                                                    \
  CALL(predict_step,        "run, module, batch[, next]")                                                    \
  CALL(training_step_end,   "run, output")                                                                   \
  CALL(validation_step_end, "run, output")                                                                   \
  CALL(test_step_end,       "run, output")                                                                   \
  CALL(forward_context,     "run")                                                                           \
  CALL(train_step_context,  "run")                                                                           \
  CALL(val_step_context,    "run")                                                                           \
  CALL(test_step_context,   "run")                                                                           \
  CALL(predict_step_context, "run")                                                                          \
  CALL(manual_backward,     "run, loss, options[, next]")                                                    \
  CALL(manual_step,         "run, optimizer_idx, closure[, next]")                                           \
  CALL(pre_backward,        "run, loss[, next]")                                                             \
  CALL(backward,            "run, loss, options[, next]")                                                    \
  CALL(post_backward,       "run, loss[, next]")                                                             \
  CALL(skip_backward,       "run[, next]")                                                                   \
  CALL(optimizer_step,      "run, optimizer, closure[, next]")                                               \
  CALL(reduce_gradients,    "run, optimizer, window[, next]")                                                \
  CALL(unscale_gradients,   "run, optimizer[, next]")                                                        \
  CALL(main_params,         "run, optimizer[, next]")                                                        \
  CALL(keeps_state_of,      "run, parameter[, next]")                                                        \
  CALL(track_grad_norm,     "run, optimizer, order[, next]")                                                 \
  CALL(clip_gradients,      "run, optimizer, clipping[, next]")                                              \
  CALL(clip_grad_by_norm,   "run, parameters, limit[, next]")                                                \
  CALL(clip_grad_by_value,  "run, parameters, limit[, next]")                                                \
  CALL(share_buffers,       "run[, next]")                                                                   \
  CALL(share_stop_requests, "run, requests[, next]")                                                         \
  CALL(barrier,             "name[, next]")                                                                  \
  CALL(broadcast,           "state, source_rank[, next]")                                                    \
  CALL(reduce,              "tensor, reduction[, next]")                                                     \
  CALL(all_gather,          "state[, next]")

// MISS(what people write, what they mean): errors in any class. tools/lint/misspellings.py adds the others by rule.
#define FULMEN_DETAIL_NEAR_MISSES(MISS)                                                                      \
  MISS(train_step,                "training_step")                                                           \
  MISS(val_step,                  "validation_step")                                                         \
  MISS(valid_step,                "validation_step")                                                         \
  MISS(validate_step,             "validation_step")                                                         \
  MISS(eval_step,                 "validation_step")                                                         \
  MISS(testing_step,              "test_step")                                                               \
  MISS(prediction_step,           "predict_step")                                                            \
  MISS(train_step_end,            "training_step_end")                                                       \
  MISS(val_step_end,              "validation_step_end")                                                     \
  MISS(train_epoch_end,           "training_epoch_end")                                                      \
  MISS(val_epoch_end,             "validation_epoch_end")                                                    \
  MISS(configure_optimizer,       "configure_optimizers")                                                    \
  MISS(configure_optimisers,      "configure_optimizers")                                                    \
  MISS(training_dataloader,       "train_dataloader")                                                        \
  MISS(validation_dataloader,     "val_dataloader")                                                          \
  MISS(valid_dataloader,          "val_dataloader")                                                          \
  MISS(on_fit_begin,              "on_fit_start")                                                            \
  MISS(on_train_begin,            "on_train_start")                                                          \
  MISS(on_epoch_begin,            "on_train_epoch_start")                                                    \
  MISS(on_epoch_start,            "on_train_epoch_start")                                                    \
  MISS(on_epoch_end,              "on_train_epoch_end")                                                      \
  MISS(on_batch_start,            "on_train_batch_start")                                                    \
  MISS(on_batch_end,              "on_train_batch_end")                                                      \
  MISS(on_training_start,         "on_train_start")                                                          \
  MISS(on_training_end,           "on_train_end")                                                            \
  MISS(on_training_epoch_start,   "on_train_epoch_start")                                                    \
  MISS(on_training_epoch_end,     "on_train_epoch_end")                                                      \
  MISS(on_training_batch_start,   "on_train_batch_start")                                                    \
  MISS(on_training_batch_end,     "on_train_batch_end")                                                      \
  MISS(on_val_start,              "on_validation_start")                                                     \
  MISS(on_val_end,                "on_validation_end")                                                       \
  MISS(on_val_epoch_start,        "on_validation_epoch_start")                                               \
  MISS(on_val_epoch_end,          "on_validation_epoch_end")                                                 \
  MISS(on_val_batch_start,        "on_validation_batch_start")                                               \
  MISS(on_val_batch_end,          "on_validation_batch_end")                                                 \
  MISS(on_before_step,            "on_before_optimizer_step")                                                \
  MISS(on_after_optimizer_step,   "on_train_batch_end")                                                      \
  MISS(tear_down,                 "teardown")                                                                \
  MISS(configure_callbacks,       "trainer.with(...)")                                                       \
  MISS(configure_model,           "setup")                                                                   \
  MISS(lr_scheduler_step,         "a schedule of your own in optim::Scheduled")                              \
  MISS(on_validation_model_eval,  "on_validation_start")                                                     \
  MISS(on_validation_model_train, "on_validation_end")

// clang-format on
