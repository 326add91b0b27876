// The part of the URL after "#", which holds all of a page's state: `#/topics?search=orders&sort=msgRateIn`.

const SCROLL_REST_MS = 150;

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function currentAddress() {
  let text = location.hash.slice(1) || "/";
  if (!text.startsWith("/")) text = `/topics?${new URLSearchParams({ namespace: decoded(text) })}`; // As bookmarks of the first console have it.
  const [path, ...query] = text.split("?");
  const parts = path.split("/").filter(Boolean).map(decoded);
  return { text, path, parts, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

function withQuery(path, query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#${path}${text && `?${text}`}`;
}

export const linkTo = (parts, query = {}) => withQuery(`/${parts.map(encodeURIComponent).join("/")}`, query);

// An empty value takes its parameter away.
export const changed = (address, changes) => withQuery(address.path, { ...address.query, ...changes });

export const topicLink = (topic, query) => linkTo(["topics", ...topic.replace("://", "/").split("/")], query);

// A browser would restore the position before the page has its content, so each entry of the history keeps its own.
export const rememberedScroll = () => history.state?.scroll;

let resting = 0;
const rememberScroll = () => history.replaceState({ scroll: scrollY }, "");
history.scrollRestoration = "manual";
addEventListener("click", rememberScroll, { capture: true });
addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(rememberScroll, SCROLL_REST_MS);
});
