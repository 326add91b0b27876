// Reads the admin API. Every request has a deadline, and every failure becomes a sentence.

import { sentence } from "./format.js";
import { authorization } from "./login.js";

const DEADLINE_S = 10;

// Its status is 0 if no answer came.
export class RequestFailed extends Error {
  constructor(message, status = 0, challenge = "") {
    super(message);
    Object.assign(this, { status, challenge });
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export async function get(path, query = {}, signal) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = {
    Prefer: "no-redirect", // A page may not follow a redirect to another broker, so this broker asks the owner for it.
    "X-Requested-With": "fetch", // Keeps the browser's own password dialog away.
    ...authorization(),
  };
  const deadline = AbortSignal.timeout(DEADLINE_S * 1000);
  let response, text;
  try {
    response = await fetch(`/admin/v2${path}?${search}`, { headers, cache: "no-store", signal: AbortSignal.any([signal, deadline]) });
    text = await response.text();
  } catch {
    const how = deadline.aborted ? `has not answered in ${DEADLINE_S} seconds` : "cannot be reached";
    throw new RequestFailed(`The broker at ${location.host} ${how}.`);
  }
  const answer = parsed(text);
  if (response.ok && answer !== undefined) return answer;
  const foreign = `${location.host} answered with HTTP status ${response.status}, and not as a broker does. If it is a proxy or a load balancer, it may be unable to reach the brokers.`;
  if (typeof answer?.reason === "string" || response.status === 401) {
    throw new RequestFailed(sentence(answer?.reason ?? foreign), response.status, response.headers.get("WWW-Authenticate") ?? "");
  }
  throw new RequestFailed(foreign);
}
