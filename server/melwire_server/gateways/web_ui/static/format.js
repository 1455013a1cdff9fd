export const formatInteger = (value) => Math.round(value).toLocaleString("en");

export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

/** As minutes:seconds.tenths. */
export function formatTime(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export const formatTimeRange = (start, end) => `${formatTime(start)} – ${formatTime(end)}`;
