/** Errors in the shapes that providers send, as `{status, body}`. */

const geminiQuota = (quotaId, retryDelay) => ({
  status: 429,
  body: [
    {
      error: {
        code: 429,
        message: "You exceeded your current quota, please check your plan and billing details.",
        status: "RESOURCE_EXHAUSTED",
        details: [
          { "@type": "type.googleapis.com/google.rpc.QuotaFailure", violations: [{ quotaId }] },
          { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay },
        ],
      },
    },
  ],
});
export const geminiPerMinute = (delay) => geminiQuota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier", delay);
export const GEMINI_PER_DAY = geminiQuota("GenerateRequestsPerDayPerProjectPerModel-FreeTier", "1s");

const geminiInvalid = (message) => ({
  status: 400,
  body: [{ error: { code: 400, message, status: "INVALID_ARGUMENT" } }],
});
export const GEMINI_BAD_KEY = geminiInvalid("Please pass a valid API key");
export const GEMMA_SYSTEM = geminiInvalid("Developer instruction is not enabled for models/gemma-3-27b-it");

export const OPENAI_TOO_LARGE = {
  status: 429,
  body: {
    error: {
      message: "Request too large for m in organization org-x on tokens per min (TPM): Limit 3000, Requested 9000.",
      type: "tokens",
      code: "rate_limit_exceeded",
    },
  },
};

/** OpenRouter passes on its provider's error as text. */
export const throughOpenRouter = ({ status, body }) => ({
  status,
  body: {
    error: { message: "Provider returned error", code: status, metadata: { raw: JSON.stringify(body) } },
  },
});

export const EMPTY_BALANCE = {
  MiniMax: {
    status: 500,
    body: { type: "error", error: { type: "api_error", message: "insufficient balance (1008)" } },
  },
  GLM: { status: 429, body: { error: { code: "1113", message: "余额不足或无可用资源包,请充值。" } } },
  Kimi: {
    status: 429,
    body: { error: { message: "suspended due to insufficient balance", type: "exceeded_current_quota_error" } },
  },
};
export const MINIMAX_IN_200 = {
  status: 200,
  body: { choices: null, base_resp: { status_code: 1008, status_msg: "insufficient balance" } },
};

export const sendError = (response, { status, body }) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
