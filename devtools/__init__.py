"""Throwaway servers, fault injection and the demo. Not part of the wheel."""
