/** A failure of the server or of the connection. `code` is one of the server's error codes. */
export class ServerError extends Error {
  constructor({ message, code = "unavailable" }) {
    super(message);
    this.code = code;
  }
}

export const UNREACHABLE_MESSAGE = "the server cannot be reached";
export const UNRESPONSIVE_MESSAGE = "the server is not responding";
export const DISCONNECTED_MESSAGE = "the connection to the server was lost";
