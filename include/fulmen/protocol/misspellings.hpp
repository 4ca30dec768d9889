#pragma once

// `./dev format` writes this from table.hpp, by the rules in tools/lint/misspellings.py.

// clang-format off

// X(what people write, the hook that they mean)
#define FULMEN_DETAIL_MISSPELLINGS(X) \
  X(Backward, backward) X(backwards, backward) X(on_backward, backward) \
  X(ConfigureGradientClipping, configure_gradient_clipping) X(config_gradient_clipping, configure_gradient_clipping) \
  X(configureGradientClipping, configure_gradient_clipping) X(configure_grad_clipping, configure_gradient_clipping) \
  X(configure_gradients_clipping, configure_gradient_clipping) \
  X(on_configure_gradient_clipping, configure_gradient_clipping) X(ConfigureOptimizers, configure_optimizers) \
  X(config_optimizers, configure_optimizers) X(configureOptimisers, configure_optimizers) \
  X(configureOptimizers, configure_optimizers) X(on_configure_optimisers, configure_optimizers) \
  X(on_configure_optimizers, configure_optimizers) X(LoadStateDict, load_state_dict) \
  X(loadStateDict, load_state_dict) X(load_state_dicts, load_state_dict) X(on_load_state_dict, load_state_dict) \
  X(LogGradNorm, log_grad_norm) X(logGradNorm, log_grad_norm) X(log_grad_norms, log_grad_norm) \
  X(log_gradient_norm, log_grad_norm) X(log_grads_norm, log_grad_norm) X(on_log_grad_norm, log_grad_norm) \
  X(OnAfterBackward, on_after_backward) X(after_backward, on_after_backward) X(onAfterBackward, on_after_backward) \
  X(on_after_backwards, on_after_backward) X(OnAfterBatchTransfer, on_after_batch_transfer) \
  X(after_batch_transfer, on_after_batch_transfer) X(onAfterBatchTransfer, on_after_batch_transfer) \
  X(on_after_batch_transfers, on_after_batch_transfer) X(on_after_batches_transfer, on_after_batch_transfer) \
  X(on_after_step_transfer, on_after_batch_transfer) X(OnBeforeBackward, on_before_backward) \
  X(before_backward, on_before_backward) X(onBeforeBackward, on_before_backward) \
  X(on_before_backwards, on_before_backward) X(OnBeforeBatchTransfer, on_before_batch_transfer) \
  X(before_batch_transfer, on_before_batch_transfer) X(onBeforeBatchTransfer, on_before_batch_transfer) \
  X(on_before_batch_transfers, on_before_batch_transfer) X(on_before_batches_transfer, on_before_batch_transfer) \
  X(on_before_step_transfer, on_before_batch_transfer) X(OnBeforeOptimizerStep, on_before_optimizer_step) \
  X(before_optimiser_step, on_before_optimizer_step) X(before_optimizer_step, on_before_optimizer_step) \
  X(onBeforeOptimiserStep, on_before_optimizer_step) X(onBeforeOptimizerStep, on_before_optimizer_step) \
  X(on_before_optim_step, on_before_optimizer_step) X(on_before_optimiser_step, on_before_optimizer_step) \
  X(on_before_optimizer_steps, on_before_optimizer_step) X(on_before_optimizers_step, on_before_optimizer_step) \
  X(OnBeforeZeroGrad, on_before_zero_grad) X(before_zero_grad, on_before_zero_grad) \
  X(onBeforeZeroGrad, on_before_zero_grad) X(on_before_zero_gradient, on_before_zero_grad) \
  X(on_before_zero_grads, on_before_zero_grad) X(OnException, on_exception) X(onException, on_exception) \
  X(on_error, on_exception) X(on_exceptions, on_exception) X(OnFitEnd, on_fit_end) X(fit_end, on_fit_end) \
  X(onFitEnd, on_fit_end) X(on_fit_ended, on_fit_end) X(on_fit_ends, on_fit_end) X(on_fit_finish, on_fit_end) \
  X(on_fit_finished, on_fit_end) X(OnFitStart, on_fit_start) X(fit_begin, on_fit_start) X(fit_start, on_fit_start) \
  X(onFitBegin, on_fit_start) X(onFitStart, on_fit_start) X(on_fit_begins, on_fit_start) \
  X(on_fit_started, on_fit_start) X(on_fit_starts, on_fit_start) X(OnLoadCheckpoint, on_load_checkpoint) \
  X(load_checkpoint, on_load_checkpoint) X(onLoadCheckpoint, on_load_checkpoint) \
  X(on_checkpoint_load, on_load_checkpoint) X(on_load_checkpoints, on_load_checkpoint) \
  X(on_load_ckpt, on_load_checkpoint) X(OnLogBetweenSteps, on_log_between_steps) \
  X(log_between_steps, on_log_between_steps) X(onLogBetweenSteps, on_log_between_steps) \
  X(on_log_between_step, on_log_between_steps) X(OnLogMetrics, on_log_metrics) X(log_metrics, on_log_metrics) \
  X(onLogMetrics, on_log_metrics) X(on_log_metric, on_log_metrics) X(OnPredictBatchEnd, on_predict_batch_end) \
  X(onPredictBatchEnd, on_predict_batch_end) X(onPredictionBatchEnd, on_predict_batch_end) \
  X(on_predict_batch_ended, on_predict_batch_end) X(on_predict_batch_ends, on_predict_batch_end) \
  X(on_predict_batch_finish, on_predict_batch_end) X(on_predict_batch_finished, on_predict_batch_end) \
  X(on_predict_batches_end, on_predict_batch_end) X(on_predict_step_end, on_predict_batch_end) \
  X(on_predicting_batch_end, on_predict_batch_end) X(on_prediction_batch_end, on_predict_batch_end) \
  X(predict_batch_end, on_predict_batch_end) X(prediction_batch_end, on_predict_batch_end) \
  X(OnPredictBatchStart, on_predict_batch_start) X(onPredictBatchBegin, on_predict_batch_start) \
  X(onPredictBatchStart, on_predict_batch_start) X(onPredictionBatchStart, on_predict_batch_start) \
  X(on_predict_batch_begin, on_predict_batch_start) X(on_predict_batch_begins, on_predict_batch_start) \
  X(on_predict_batch_started, on_predict_batch_start) X(on_predict_batch_starts, on_predict_batch_start) \
  X(on_predict_batches_start, on_predict_batch_start) X(on_predict_step_start, on_predict_batch_start) \
  X(on_predicting_batch_start, on_predict_batch_start) X(on_prediction_batch_begin, on_predict_batch_start) \
  X(on_prediction_batch_start, on_predict_batch_start) X(predict_batch_begin, on_predict_batch_start) \
  X(predict_batch_start, on_predict_batch_start) X(prediction_batch_start, on_predict_batch_start) \
  X(OnPredictEnd, on_predict_end) X(onPredictEnd, on_predict_end) X(onPredictionEnd, on_predict_end) \
  X(on_predict_ended, on_predict_end) X(on_predict_ends, on_predict_end) X(on_predict_finish, on_predict_end) \
  X(on_predict_finished, on_predict_end) X(on_predicting_end, on_predict_end) X(on_prediction_end, on_predict_end) \
  X(predict_end, on_predict_end) X(prediction_end, on_predict_end) X(OnPredictEpochEnd, on_predict_epoch_end) \
  X(onPredictEpochEnd, on_predict_epoch_end) X(onPredictionEpochEnd, on_predict_epoch_end) \
  X(on_predict_epoch_ended, on_predict_epoch_end) X(on_predict_epoch_ends, on_predict_epoch_end) \
  X(on_predict_epoch_finish, on_predict_epoch_end) X(on_predict_epoch_finished, on_predict_epoch_end) \
  X(on_predict_epochs_end, on_predict_epoch_end) X(on_predicting_epoch_end, on_predict_epoch_end) \
  X(on_prediction_epoch_end, on_predict_epoch_end) X(predict_epoch_end, on_predict_epoch_end) \
  X(prediction_epoch_end, on_predict_epoch_end) X(OnPredictEpochStart, on_predict_epoch_start) \
  X(onPredictEpochBegin, on_predict_epoch_start) X(onPredictEpochStart, on_predict_epoch_start) \
  X(onPredictionEpochStart, on_predict_epoch_start) X(on_predict_epoch_begin, on_predict_epoch_start) \
  X(on_predict_epoch_begins, on_predict_epoch_start) X(on_predict_epoch_started, on_predict_epoch_start) \
  X(on_predict_epoch_starts, on_predict_epoch_start) X(on_predict_epochs_start, on_predict_epoch_start) \
  X(on_predicting_epoch_start, on_predict_epoch_start) X(on_prediction_epoch_begin, on_predict_epoch_start) \
  X(on_prediction_epoch_start, on_predict_epoch_start) X(predict_epoch_begin, on_predict_epoch_start) \
  X(predict_epoch_start, on_predict_epoch_start) X(prediction_epoch_start, on_predict_epoch_start) \
  X(OnPredictStart, on_predict_start) X(onPredictBegin, on_predict_start) X(onPredictStart, on_predict_start) \
  X(onPredictionStart, on_predict_start) X(on_predict_begin, on_predict_start) X(on_predict_begins, on_predict_start) \
  X(on_predict_started, on_predict_start) X(on_predict_starts, on_predict_start) \
  X(on_predicting_start, on_predict_start) X(on_prediction_begin, on_predict_start) \
  X(on_prediction_start, on_predict_start) X(predict_begin, on_predict_start) X(predict_start, on_predict_start) \
  X(prediction_start, on_predict_start) X(OnSanityCheckEnd, on_sanity_check_end) \
  X(onSanityCheckEnd, on_sanity_check_end) X(on_sanity_check_ended, on_sanity_check_end) \
  X(on_sanity_check_ends, on_sanity_check_end) X(on_sanity_check_finish, on_sanity_check_end) \
  X(on_sanity_check_finished, on_sanity_check_end) X(on_sanity_checks_end, on_sanity_check_end) \
  X(on_sanity_val_check_end, on_sanity_check_end) X(sanity_check_end, on_sanity_check_end) \
  X(OnSanityCheckStart, on_sanity_check_start) X(onSanityCheckBegin, on_sanity_check_start) \
  X(onSanityCheckStart, on_sanity_check_start) X(on_sanity_check_begin, on_sanity_check_start) \
  X(on_sanity_check_begins, on_sanity_check_start) X(on_sanity_check_started, on_sanity_check_start) \
  X(on_sanity_check_starts, on_sanity_check_start) X(on_sanity_checks_start, on_sanity_check_start) \
  X(on_sanity_val_check_start, on_sanity_check_start) X(sanity_check_begin, on_sanity_check_start) \
  X(sanity_check_start, on_sanity_check_start) X(OnSaveCheckpoint, on_save_checkpoint) \
  X(onSaveCheckpoint, on_save_checkpoint) X(on_checkpoint_save, on_save_checkpoint) \
  X(on_save_checkpoints, on_save_checkpoint) X(on_save_ckpt, on_save_checkpoint) \
  X(save_checkpoint, on_save_checkpoint) X(OnSpan, on_span) X(onSpan, on_span) X(on_spans, on_span) \
  X(OnTestBatchEnd, on_test_batch_end) X(onTestBatchEnd, on_test_batch_end) X(onTestingBatchEnd, on_test_batch_end) \
  X(on_test_batch_ended, on_test_batch_end) X(on_test_batch_ends, on_test_batch_end) \
  X(on_test_batch_finish, on_test_batch_end) X(on_test_batch_finished, on_test_batch_end) \
  X(on_test_batches_end, on_test_batch_end) X(on_test_step_end, on_test_batch_end) \
  X(on_testing_batch_end, on_test_batch_end) X(test_batch_end, on_test_batch_end) \
  X(testing_batch_end, on_test_batch_end) X(OnTestBatchStart, on_test_batch_start) \
  X(onTestBatchBegin, on_test_batch_start) X(onTestBatchStart, on_test_batch_start) \
  X(onTestingBatchStart, on_test_batch_start) X(on_test_batch_begin, on_test_batch_start) \
  X(on_test_batch_begins, on_test_batch_start) X(on_test_batch_started, on_test_batch_start) \
  X(on_test_batch_starts, on_test_batch_start) X(on_test_batches_start, on_test_batch_start) \
  X(on_test_step_start, on_test_batch_start) X(on_testing_batch_begin, on_test_batch_start) \
  X(on_testing_batch_start, on_test_batch_start) X(test_batch_begin, on_test_batch_start) \
  X(test_batch_start, on_test_batch_start) X(testing_batch_start, on_test_batch_start) X(OnTestEnd, on_test_end) \
  X(onTestEnd, on_test_end) X(onTestingEnd, on_test_end) X(on_test_ended, on_test_end) X(on_test_ends, on_test_end) \
  X(on_test_finish, on_test_end) X(on_test_finished, on_test_end) X(on_testing_end, on_test_end) \
  X(test_end, on_test_end) X(testing_end, on_test_end) X(OnTestEpochEnd, on_test_epoch_end) \
  X(onTestEpochEnd, on_test_epoch_end) X(onTestingEpochEnd, on_test_epoch_end) \
  X(on_test_epoch_ended, on_test_epoch_end) X(on_test_epoch_ends, on_test_epoch_end) \
  X(on_test_epoch_finish, on_test_epoch_end) X(on_test_epoch_finished, on_test_epoch_end) \
  X(on_test_epochs_end, on_test_epoch_end) X(on_testing_epoch_end, on_test_epoch_end) \
  X(testing_epoch_end, on_test_epoch_end) X(OnTestEpochStart, on_test_epoch_start) \
  X(onTestEpochBegin, on_test_epoch_start) X(onTestEpochStart, on_test_epoch_start) \
  X(onTestingEpochStart, on_test_epoch_start) X(on_test_epoch_begin, on_test_epoch_start) \
  X(on_test_epoch_begins, on_test_epoch_start) X(on_test_epoch_started, on_test_epoch_start) \
  X(on_test_epoch_starts, on_test_epoch_start) X(on_test_epochs_start, on_test_epoch_start) \
  X(on_testing_epoch_begin, on_test_epoch_start) X(on_testing_epoch_start, on_test_epoch_start) \
  X(test_epoch_begin, on_test_epoch_start) X(test_epoch_start, on_test_epoch_start) \
  X(testing_epoch_start, on_test_epoch_start) X(OnTestStart, on_test_start) X(onTestBegin, on_test_start) \
  X(onTestStart, on_test_start) X(onTestingStart, on_test_start) X(on_test_begin, on_test_start) \
  X(on_test_begins, on_test_start) X(on_test_started, on_test_start) X(on_test_starts, on_test_start) \
  X(on_testing_begin, on_test_start) X(on_testing_start, on_test_start) X(test_begin, on_test_start) \
  X(test_start, on_test_start) X(testing_start, on_test_start) X(OnTrainBatchEnd, on_train_batch_end) \
  X(onTrainBatchEnd, on_train_batch_end) X(onTrainingBatchEnd, on_train_batch_end) \
  X(on_train_batch_ended, on_train_batch_end) X(on_train_batch_ends, on_train_batch_end) \
  X(on_train_batch_finish, on_train_batch_end) X(on_train_batch_finished, on_train_batch_end) \
  X(on_train_batches_end, on_train_batch_end) X(on_train_step_end, on_train_batch_end) \
  X(train_batch_end, on_train_batch_end) X(training_batch_end, on_train_batch_end) \
  X(OnTrainBatchStart, on_train_batch_start) X(onTrainBatchBegin, on_train_batch_start) \
  X(onTrainBatchStart, on_train_batch_start) X(onTrainingBatchStart, on_train_batch_start) \
  X(on_train_batch_begin, on_train_batch_start) X(on_train_batch_begins, on_train_batch_start) \
  X(on_train_batch_started, on_train_batch_start) X(on_train_batch_starts, on_train_batch_start) \
  X(on_train_batches_start, on_train_batch_start) X(on_train_step_start, on_train_batch_start) \
  X(on_training_batch_begin, on_train_batch_start) X(train_batch_begin, on_train_batch_start) \
  X(train_batch_start, on_train_batch_start) X(training_batch_start, on_train_batch_start) \
  X(OnTrainEnd, on_train_end) X(onTrainEnd, on_train_end) X(onTrainingEnd, on_train_end) \
  X(on_train_ended, on_train_end) X(on_train_ends, on_train_end) X(on_train_finish, on_train_end) \
  X(on_train_finished, on_train_end) X(train_end, on_train_end) X(training_end, on_train_end) \
  X(OnTrainEpochEnd, on_train_epoch_end) X(onTrainEpochEnd, on_train_epoch_end) \
  X(onTrainingEpochEnd, on_train_epoch_end) X(on_train_epoch_ended, on_train_epoch_end) \
  X(on_train_epoch_ends, on_train_epoch_end) X(on_train_epoch_finish, on_train_epoch_end) \
  X(on_train_epoch_finished, on_train_epoch_end) X(on_train_epochs_end, on_train_epoch_end) \
  X(OnTrainEpochStart, on_train_epoch_start) X(onTrainEpochBegin, on_train_epoch_start) \
  X(onTrainEpochStart, on_train_epoch_start) X(onTrainingEpochStart, on_train_epoch_start) \
  X(on_train_epoch_begin, on_train_epoch_start) X(on_train_epoch_begins, on_train_epoch_start) \
  X(on_train_epoch_started, on_train_epoch_start) X(on_train_epoch_starts, on_train_epoch_start) \
  X(on_train_epochs_start, on_train_epoch_start) X(on_training_epoch_begin, on_train_epoch_start) \
  X(train_epoch_begin, on_train_epoch_start) X(train_epoch_start, on_train_epoch_start) \
  X(training_epoch_start, on_train_epoch_start) X(OnTrainStart, on_train_start) X(onTrainBegin, on_train_start) \
  X(onTrainStart, on_train_start) X(onTrainingStart, on_train_start) X(on_train_begins, on_train_start) \
  X(on_train_started, on_train_start) X(on_train_starts, on_train_start) X(on_training_begin, on_train_start) \
  X(train_begin, on_train_start) X(train_start, on_train_start) X(training_start, on_train_start) \
  X(OnValidationBatchEnd, on_validation_batch_end) X(eval_batch_end, on_validation_batch_end) \
  X(onEvalBatchEnd, on_validation_batch_end) X(onValBatchEnd, on_validation_batch_end) \
  X(onValidBatchEnd, on_validation_batch_end) X(onValidateBatchEnd, on_validation_batch_end) \
  X(onValidationBatchEnd, on_validation_batch_end) X(on_eval_batch_end, on_validation_batch_end) \
  X(on_evaluation_batch_end, on_validation_batch_end) X(on_valid_batch_end, on_validation_batch_end) \
  X(on_validate_batch_end, on_validation_batch_end) X(on_validation_batch_ended, on_validation_batch_end) \
  X(on_validation_batch_ends, on_validation_batch_end) X(on_validation_batch_finish, on_validation_batch_end) \
  X(on_validation_batch_finished, on_validation_batch_end) X(on_validation_batches_end, on_validation_batch_end) \
  X(on_validation_step_end, on_validation_batch_end) X(val_batch_end, on_validation_batch_end) \
  X(valid_batch_end, on_validation_batch_end) X(validate_batch_end, on_validation_batch_end) \
  X(validation_batch_end, on_validation_batch_end) X(OnValidationBatchStart, on_validation_batch_start) \
  X(eval_batch_start, on_validation_batch_start) X(onEvalBatchStart, on_validation_batch_start) \
  X(onValBatchStart, on_validation_batch_start) X(onValidBatchStart, on_validation_batch_start) \
  X(onValidateBatchStart, on_validation_batch_start) X(onValidationBatchBegin, on_validation_batch_start) \
  X(onValidationBatchStart, on_validation_batch_start) X(on_eval_batch_begin, on_validation_batch_start) \
  X(on_eval_batch_start, on_validation_batch_start) X(on_evaluation_batch_start, on_validation_batch_start) \
  X(on_val_batch_begin, on_validation_batch_start) X(on_valid_batch_begin, on_validation_batch_start) \
  X(on_valid_batch_start, on_validation_batch_start) X(on_validate_batch_begin, on_validation_batch_start) \
  X(on_validate_batch_start, on_validation_batch_start) X(on_validation_batch_begin, on_validation_batch_start) \
  X(on_validation_batch_begins, on_validation_batch_start) X(on_validation_batch_started, on_validation_batch_start) \
  X(on_validation_batch_starts, on_validation_batch_start) X(on_validation_batches_start, on_validation_batch_start) \
  X(on_validation_step_start, on_validation_batch_start) X(val_batch_start, on_validation_batch_start) \
  X(valid_batch_start, on_validation_batch_start) X(validate_batch_start, on_validation_batch_start) \
  X(validation_batch_begin, on_validation_batch_start) X(validation_batch_start, on_validation_batch_start) \
  X(OnValidationEnd, on_validation_end) X(eval_end, on_validation_end) X(onEvalEnd, on_validation_end) \
  X(onValEnd, on_validation_end) X(onValidEnd, on_validation_end) X(onValidateEnd, on_validation_end) \
  X(onValidationEnd, on_validation_end) X(on_eval_end, on_validation_end) X(on_evaluation_end, on_validation_end) \
  X(on_valid_end, on_validation_end) X(on_validate_end, on_validation_end) X(on_validation_ended, on_validation_end) \
  X(on_validation_ends, on_validation_end) X(on_validation_finish, on_validation_end) \
  X(on_validation_finished, on_validation_end) X(val_end, on_validation_end) X(valid_end, on_validation_end) \
  X(validate_end, on_validation_end) X(validation_end, on_validation_end) \
  X(OnValidationEpochEnd, on_validation_epoch_end) X(eval_epoch_end, on_validation_epoch_end) \
  X(onEvalEpochEnd, on_validation_epoch_end) X(onValEpochEnd, on_validation_epoch_end) \
  X(onValidEpochEnd, on_validation_epoch_end) X(onValidateEpochEnd, on_validation_epoch_end) \
  X(onValidationEpochEnd, on_validation_epoch_end) X(on_eval_epoch_end, on_validation_epoch_end) \
  X(on_evaluation_epoch_end, on_validation_epoch_end) X(on_valid_epoch_end, on_validation_epoch_end) \
  X(on_validate_epoch_end, on_validation_epoch_end) X(on_validation_epoch_ended, on_validation_epoch_end) \
  X(on_validation_epoch_ends, on_validation_epoch_end) X(on_validation_epoch_finish, on_validation_epoch_end) \
  X(on_validation_epoch_finished, on_validation_epoch_end) X(on_validation_epochs_end, on_validation_epoch_end) \
  X(valid_epoch_end, on_validation_epoch_end) X(validate_epoch_end, on_validation_epoch_end) \
  X(OnValidationEpochStart, on_validation_epoch_start) X(eval_epoch_start, on_validation_epoch_start) \
  X(onEvalEpochStart, on_validation_epoch_start) X(onValEpochStart, on_validation_epoch_start) \
  X(onValidEpochStart, on_validation_epoch_start) X(onValidateEpochStart, on_validation_epoch_start) \
  X(onValidationEpochBegin, on_validation_epoch_start) X(onValidationEpochStart, on_validation_epoch_start) \
  X(on_eval_epoch_begin, on_validation_epoch_start) X(on_eval_epoch_start, on_validation_epoch_start) \
  X(on_evaluation_epoch_start, on_validation_epoch_start) X(on_val_epoch_begin, on_validation_epoch_start) \
  X(on_valid_epoch_begin, on_validation_epoch_start) X(on_valid_epoch_start, on_validation_epoch_start) \
  X(on_validate_epoch_begin, on_validation_epoch_start) X(on_validate_epoch_start, on_validation_epoch_start) \
  X(on_validation_epoch_begin, on_validation_epoch_start) X(on_validation_epoch_begins, on_validation_epoch_start) \
  X(on_validation_epoch_started, on_validation_epoch_start) X(on_validation_epoch_starts, on_validation_epoch_start) \
  X(on_validation_epochs_start, on_validation_epoch_start) X(val_epoch_start, on_validation_epoch_start) \
  X(valid_epoch_start, on_validation_epoch_start) X(validate_epoch_start, on_validation_epoch_start) \
  X(validation_epoch_begin, on_validation_epoch_start) X(validation_epoch_start, on_validation_epoch_start) \
  X(OnValidationStart, on_validation_start) X(eval_start, on_validation_start) X(onEvalStart, on_validation_start) \
  X(onValStart, on_validation_start) X(onValidStart, on_validation_start) X(onValidateStart, on_validation_start) \
  X(onValidationBegin, on_validation_start) X(onValidationStart, on_validation_start) \
  X(on_eval_begin, on_validation_start) X(on_eval_start, on_validation_start) \
  X(on_evaluation_start, on_validation_start) X(on_val_begin, on_validation_start) \
  X(on_valid_begin, on_validation_start) X(on_valid_start, on_validation_start) \
  X(on_validate_begin, on_validation_start) X(on_validate_start, on_validation_start) \
  X(on_validation_begin, on_validation_start) X(on_validation_begins, on_validation_start) \
  X(on_validation_started, on_validation_start) X(on_validation_starts, on_validation_start) \
  X(val_start, on_validation_start) X(valid_start, on_validation_start) X(validate_start, on_validation_start) \
  X(validation_begin, on_validation_start) X(validation_start, on_validation_start) X(OptimizerStep, optimizer_step) \
  X(on_optimiser_step, optimizer_step) X(on_optimizer_step, optimizer_step) X(optim_step, optimizer_step) \
  X(optimiserStep, optimizer_step) X(optimiser_step, optimizer_step) X(optimizerStep, optimizer_step) \
  X(optimizer_steps, optimizer_step) X(optimizers_step, optimizer_step) X(OptimizerZeroGrad, optimizer_zero_grad) \
  X(on_optimiser_zero_grad, optimizer_zero_grad) X(on_optimizer_zero_grad, optimizer_zero_grad) \
  X(optim_zero_grad, optimizer_zero_grad) X(optimiserZeroGrad, optimizer_zero_grad) \
  X(optimiser_zero_grad, optimizer_zero_grad) X(optimizerZeroGrad, optimizer_zero_grad) \
  X(optimizer_zero_gradient, optimizer_zero_grad) X(optimizer_zero_grads, optimizer_zero_grad) \
  X(optimizers_zero_grad, optimizer_zero_grad) X(PredictDataloader, predict_dataloader) \
  X(on_predict_data_loader, predict_dataloader) X(on_predict_dataloader, predict_dataloader) \
  X(on_prediction_dataloader, predict_dataloader) X(predictDataLoader, predict_dataloader) \
  X(predictDataloader, predict_dataloader) X(predict_data_loader, predict_dataloader) \
  X(predict_dataloaders, predict_dataloader) X(predicting_dataloader, predict_dataloader) \
  X(predictionDataloader, predict_dataloader) X(prediction_data_loader, predict_dataloader) \
  X(prediction_dataloader, predict_dataloader) X(PredictStep, predict_step) X(on_predict_step, predict_step) \
  X(on_prediction_step, predict_step) X(predictStep, predict_step) X(predict_steps, predict_step) \
  X(predicting_step, predict_step) X(predictionStep, predict_step) X(PrepareData, prepare_data) \
  X(on_prepare_data, prepare_data) X(prepareData, prepare_data) X(prepare_dataset, prepare_data) X(Setup, setup) \
  X(on_setup, setup) X(set_up, setup) X(StateDict, state_dict) X(on_state_dict, state_dict) X(stateDict, state_dict) \
  X(state_dicts, state_dict) X(Teardown, teardown) X(on_teardown, teardown) X(TestDataloader, test_dataloader) \
  X(on_test_data_loader, test_dataloader) X(on_test_dataloader, test_dataloader) \
  X(on_testing_dataloader, test_dataloader) X(testDataLoader, test_dataloader) X(testDataloader, test_dataloader) \
  X(test_data_loader, test_dataloader) X(test_dataloaders, test_dataloader) X(testingDataloader, test_dataloader) \
  X(testing_data_loader, test_dataloader) X(testing_dataloader, test_dataloader) X(TestEpochEnd, test_epoch_end) \
  X(testEpochEnd, test_epoch_end) X(test_epoch_ended, test_epoch_end) X(test_epoch_ends, test_epoch_end) \
  X(test_epoch_finish, test_epoch_end) X(test_epoch_finished, test_epoch_end) X(test_epochs_end, test_epoch_end) \
  X(testingEpochEnd, test_epoch_end) X(TestStep, test_step) X(on_test_step, test_step) X(on_testing_step, test_step) \
  X(testStep, test_step) X(test_steps, test_step) X(testingStep, test_step) X(TestStepEnd, test_step_end) \
  X(on_testing_step_end, test_step_end) X(testStepEnd, test_step_end) X(test_step_ended, test_step_end) \
  X(test_step_ends, test_step_end) X(test_step_finish, test_step_end) X(test_step_finished, test_step_end) \
  X(test_steps_end, test_step_end) X(testingStepEnd, test_step_end) X(testing_step_end, test_step_end) \
  X(TrainDataloader, train_dataloader) X(on_train_data_loader, train_dataloader) \
  X(on_train_dataloader, train_dataloader) X(on_training_dataloader, train_dataloader) \
  X(trainDataLoader, train_dataloader) X(trainDataloader, train_dataloader) X(train_data_loader, train_dataloader) \
  X(train_dataloaders, train_dataloader) X(trainingDataloader, train_dataloader) \
  X(training_data_loader, train_dataloader) X(TrainingEpochEnd, training_epoch_end) \
  X(trainEpochEnd, training_epoch_end) X(trainingEpochEnd, training_epoch_end) \
  X(training_epoch_ended, training_epoch_end) X(training_epoch_ends, training_epoch_end) \
  X(training_epoch_finish, training_epoch_end) X(training_epoch_finished, training_epoch_end) \
  X(training_epochs_end, training_epoch_end) X(TrainingStep, training_step) X(on_train_step, training_step) \
  X(on_training_step, training_step) X(trainStep, training_step) X(trainingStep, training_step) \
  X(training_steps, training_step) X(TrainingStepEnd, training_step_end) X(on_training_step_end, training_step_end) \
  X(trainStepEnd, training_step_end) X(trainingStepEnd, training_step_end) X(training_step_ended, training_step_end) \
  X(training_step_ends, training_step_end) X(training_step_finish, training_step_end) \
  X(training_step_finished, training_step_end) X(training_steps_end, training_step_end) \
  X(TransferBatchToDevice, transfer_batch_to_device) X(on_transfer_batch_to_device, transfer_batch_to_device) \
  X(transferBatchToDevice, transfer_batch_to_device) X(transfer_batch_to_devices, transfer_batch_to_device) \
  X(transfer_batches_to_device, transfer_batch_to_device) X(transfer_step_to_device, transfer_batch_to_device) \
  X(transfers_batch_to_device, transfer_batch_to_device) X(ValDataloader, val_dataloader) \
  X(evalDataloader, val_dataloader) X(eval_data_loader, val_dataloader) X(eval_dataloader, val_dataloader) \
  X(on_eval_dataloader, val_dataloader) X(on_val_data_loader, val_dataloader) X(on_val_dataloader, val_dataloader) \
  X(on_valid_dataloader, val_dataloader) X(on_validation_dataloader, val_dataloader) X(valDataLoader, val_dataloader) \
  X(valDataloader, val_dataloader) X(val_data_loader, val_dataloader) X(val_dataloaders, val_dataloader) \
  X(validDataloader, val_dataloader) X(valid_data_loader, val_dataloader) X(validate_dataloader, val_dataloader) \
  X(validationDataloader, val_dataloader) X(validation_data_loader, val_dataloader) \
  X(ValidationEpochEnd, validation_epoch_end) X(evalEpochEnd, validation_epoch_end) \
  X(evaluation_epoch_end, validation_epoch_end) X(valEpochEnd, validation_epoch_end) \
  X(validEpochEnd, validation_epoch_end) X(validateEpochEnd, validation_epoch_end) \
  X(validationEpochEnd, validation_epoch_end) X(validation_epoch_ended, validation_epoch_end) \
  X(validation_epoch_ends, validation_epoch_end) X(validation_epoch_finish, validation_epoch_end) \
  X(validation_epoch_finished, validation_epoch_end) X(validation_epochs_end, validation_epoch_end) \
  X(ValidationStep, validation_step) X(evalStep, validation_step) X(evaluation_step, validation_step) \
  X(on_eval_step, validation_step) X(on_val_step, validation_step) X(on_valid_step, validation_step) \
  X(on_validate_step, validation_step) X(on_validation_step, validation_step) X(valStep, validation_step) \
  X(validStep, validation_step) X(validateStep, validation_step) X(validationStep, validation_step) \
  X(validation_steps, validation_step) X(ValidationStepEnd, validation_step_end) X(evalStepEnd, validation_step_end) \
  X(eval_step_end, validation_step_end) X(evaluation_step_end, validation_step_end) \
  X(on_eval_step_end, validation_step_end) X(on_val_step_end, validation_step_end) \
  X(on_valid_step_end, validation_step_end) X(on_validate_step_end, validation_step_end) \
  X(valStepEnd, validation_step_end) X(validStepEnd, validation_step_end) X(valid_step_end, validation_step_end) \
  X(validateStepEnd, validation_step_end) X(validate_step_end, validation_step_end) \
  X(validationStepEnd, validation_step_end) X(validation_step_ended, validation_step_end) \
  X(validation_step_ends, validation_step_end) X(validation_step_finish, validation_step_end) \
  X(validation_step_finished, validation_step_end) X(validation_steps_end, validation_step_end)

// clang-format on
