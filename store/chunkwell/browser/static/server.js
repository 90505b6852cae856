// Calls the server. Aborting a call closes its connection, which makes the server cancel the work.

const root = new URL("..", import.meta.url);

export const isAbort = (error) => error.name === "AbortError";

export async function call(name, values, signal) {
  let response, text;
  try {
    const body = JSON.stringify(values);
    response = await fetch(new URL(`call/${name}`, root), { method: "POST", body, signal });
    text = await response.text();
  } catch (error) {
    throw isAbort(error) ? error : new Error("The server does not answer. Is it still running?");
  }
  if (response.ok) return JSON.parse(text);
  const isOurs = response.headers.get("Content-Type")?.includes("json");
  throw Object.assign(new Error(isOurs ? JSON.parse(text).error : text), {
    status: response.status,
  });
}

/** The rows that the server found for a source, a query and classes. */
export class Selection {
  static async make(request, signal, onChanged) {
    return Object.assign(new Selection(), await call("select", request, signal), {
      request,
      onChanged,
    });
  }

  async call(name, values, signal) {
    const send = () => call(name, { ...values, selection: this.id }, signal);
    try {
      return await send();
    } catch (error) {
      if (error.status !== 410) throw error;
    }
    // The server evicted the selection, so make it again. If its rows differ, reload them all.
    const { id, digest } = await call("select", this.request, signal);
    if (id === this.id && digest === this.digest) return send();
    this.onChanged();
    throw new DOMException("", "AbortError");
  }

  /** A row's cosine similarity as text, if these are the rows that are similar to one. */
  similarityOf(row) {
    return this.similarity?.[row]?.toFixed(3);
  }

  placeOf(column) {
    return this.source.columns.findIndex(({ name }) => name === column);
  }

  fileUrl({ row, column }, isDecoded) {
    return new URL(`file/${this.id}/${row}/${column}${isDecoded ? "?decoded" : ""}`, root);
  }
}

/** Returns a function that aborts the signal from its previous call, and returns a new signal. */
export function latest() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
